import copy
import types

import hypothesis
from hypothesis import strategies as st
from nova import objects
import nova.conf
from nova.scheduler.filters import image_props_filter
import testtools

from nova_pcicare.scheduler import filters

CONF = nova.conf.CONF
objects.register_all()

ARCHITECTURES = st.sampled_from(["x86_64", "aarch64"])
TYPES = st.sampled_from(["qemu", "kvm", "lxc", "vmware"])
MODES = st.sampled_from(["hvm", "exe"])
ANY_CASE = st.sampled_from(["qemu", "QEMU", "Qemu", "kvm", "KVM", "lxc", "VMware"])
PROPERTIES = st.fixed_dictionaries(
    {},
    optional={
        "hypervisor_type": ANY_CASE,
        "img_hv_type": ANY_CASE,
        "hw_architecture": ARCHITECTURES,
        "hw_vm_mode": MODES,
        "img_hv_requested_version": st.sampled_from([">=7.0", "<7.0"]),
        "hw_maxphysaddr_bits": st.sampled_from([40, 52]),
    },
)
HOSTS = st.builds(
    types.SimpleNamespace,
    supported_instances=st.none()
    | st.lists(st.tuples(ARCHITECTURES, TYPES, MODES).map(list), max_size=4),
    hypervisor_version=st.sampled_from([None, 6002000, 8002000]),
    cpu_info=st.sampled_from([{}, {"maxphysaddr": {"bits": 46}}]),
)


def spec_with(properties):
    image = objects.ImageMeta.from_dict({"properties": properties})
    return objects.RequestSpec(image=image)


def host_of(*hv_types):
    return types.SimpleNamespace(
        supported_instances=[["x86_64", each, "hvm"] for each in hv_types],
        hypervisor_version=8002000,
        cpu_info={},
    )


class CompatFilter(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.stock = image_props_filter.ImagePropertiesFilter()
        self.ours = filters.CompatImagePropertiesFilter()
        self.addCleanup(CONF.clear_override, "allow_kvm_images_on_qemu", "pcicare")

    def allow_kvm_on_qemu(self, allowed):
        CONF.set_override("allow_kvm_images_on_qemu", allowed, "pcicare")

    @hypothesis.settings(
        max_examples=600, derandomize=True, deadline=None, database=None
    )
    @hypothesis.given(
        PROPERTIES, st.lists(HOSTS, min_size=3, max_size=6), st.booleans()
    )
    def test_it_is_the_stock_filter_asked_about_either_type(self, image, hosts, allow):
        self.allow_kvm_on_qemu(allow)
        asked = image.get("img_hv_type", image.get("hypervisor_type", "")).lower()
        alternatives = [spec_with(image)]
        if asked == "qemu" or (asked == "kvm" and allow):
            alternatives = [
                spec_with({**image, "img_hv_type": t}) for t in ("qemu", "kvm")
            ]
        expected = [
            host
            for host in hosts
            if any(self.stock.host_passes(host, spec) for spec in alternatives)
        ]
        spec, before = spec_with(image), copy.deepcopy(hosts)

        self.assertEqual(expected, list(self.ours.filter_all(hosts, spec)))
        self.assertEqual(expected, [h for h in hosts if self.ours.host_passes(h, spec)])
        self.assertEqual(before, hosts)
        self.assertEqual(asked, spec.image.properties.get("img_hv_type", ""))

    def test_a_qemu_image_matches_a_kvm_host_only_with_us(self):
        for name in ("hypervisor_type", "img_hv_type"):
            spec = spec_with({name: "QEMU"})
            self.assertFalse(self.stock.host_passes(host_of("kvm"), spec))
            self.assertTrue(self.ours.host_passes(host_of("kvm"), spec))

    def test_a_kvm_image_stays_off_an_emulating_host_unless_allowed(self):
        spec = spec_with({"hypervisor_type": "kvm"})
        self.assertFalse(self.ours.host_passes(host_of("qemu"), spec))
        self.allow_kvm_on_qemu(True)
        self.assertTrue(self.ours.host_passes(host_of("qemu"), spec))

    def test_a_request_without_an_image_passes(self):
        self.assertTrue(
            self.ours.host_passes(host_of(), objects.RequestSpec(image=None))
        )
