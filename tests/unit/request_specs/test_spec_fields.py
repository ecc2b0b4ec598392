from nova import objects
import testtools

from nova_pcicare.request_specs import spec_fields


class Classification(testtools.TestCase):
    def test_every_field_of_a_request_spec_is_classified_once(self):
        objects.register_all()
        groups = (spec_fields.STORED, spec_fields.BLANKED, spec_fields.OMITTED)
        self.assertEqual(
            sorted(objects.RequestSpec.fields),
            sorted(name for group in groups for name in group),
            "Add this nova's new field to a set in spec_fields.py",
        )

    def test_only_nullable_fields_are_blanked(self):
        objects.register_all()
        for name in spec_fields.BLANKED:
            self.assertTrue(objects.RequestSpec.fields[name].nullable, name)
