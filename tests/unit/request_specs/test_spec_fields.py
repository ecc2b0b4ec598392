from nova import objects
import testtools

from nova_pcicare.request_specs import spec_fields

#: The fields that describe the server, and that we leave to nova.
STORED = frozenset(
    {
        "availability_zone",
        "flavor",
        "id",
        "image",
        "instance_group",
        "instance_uuid",
        "is_bfv",
        "num_instances",
        "numa_topology",
        "pci_requests",
        "project_id",
        "scheduler_hints",
        "security_groups",
        "user_id",
    }
)


class Classification(testtools.TestCase):
    def test_every_field_of_a_request_spec_is_classified_once(self):
        objects.register_all()
        groups = (STORED, spec_fields.BLANKED, spec_fields.OMITTED)
        self.assertEqual(
            sorted(objects.RequestSpec.fields),
            sorted(name for group in groups for name in group),
            "Add this nova's new field to STORED, or to a set in spec_fields.py",
        )

    def test_only_nullable_fields_are_blanked(self):
        objects.register_all()
        for name in spec_fields.BLANKED:
            self.assertTrue(objects.RequestSpec.fields[name].nullable, name)
