import dataclasses
import itertools

from oslo_config import cfg
import testtools

from nova_pcicare import conf
from nova_pcicare.ironic import nodes

METAL = nodes.describe("metal", ["CUSTOM_RAID"], None)
FREE = nodes.Node("available", "power off", None, False, METAL)


class VerdictTest(testtools.TestCase):
    def test_only_a_wholly_free_node_is_offered(self):
        every = itertools.product(
            ["available", "active", "clean wait", "a future state", None],
            ["power off", "error", None],
            [None, "ours", "another's"],
            [False, True],
            [METAL, nodes.describe(None, None, None)],
            [False, True],
        )
        offered = [
            node
            for node in [None, *itertools.starmap(nodes.Node, every)]
            if nodes.verdict(node, exempt={"ours"}) is nodes.Verdict.OFFER
        ]
        self.assertEqual([FREE], offered)

    def test_exempt_server_does_not_excuse_maintenance(self):
        used = dataclasses.replace(FREE, provision_state="active", instance="ours")
        self.assertIs(nodes.Verdict.LEAVE, nodes.verdict(used, {"ours"}))
        broken = dataclasses.replace(used, maintenance=True)
        self.assertIs(nodes.Verdict.RESERVE, nodes.verdict(broken, {"ours"}))

    def test_ironics_words_stay_on_one_line(self):
        odd = dataclasses.replace(FREE, provision_state="a\nb")
        self.assertEqual("is in state 'a\\nb'", nodes.obstacle(odd))


class MismatchTest(testtools.TestCase):
    def test_a_flavor_fits_by_class_and_traits(self):
        for specs, fits in [
            ({"resources:CUSTOM_METAL": "1", "resources:VCPU": "0"}, True),
            ({"resources1:CUSTOM_METAL": "1", "resources:CUSTOM_LICENCE": "1"}, True),
            ({"resources:CUSTOM_GPU": "1", "resources:CUSTOM_METAL": "0"}, False),
            ({"trait:CUSTOM_RAID": "required", "trait:CUSTOM_A": "forbidden"}, True),
            ({"trait1:CUSTOM_A": "required"}, False),
            ({"trait:CUSTOM_RAID": "forbidden"}, False),
            ({"capabilities:boot_mode": "uefi"}, True),
        ]:
            self.assertEqual(fits, nodes.mismatch(METAL, specs) is None, specs)


class OptionsTest(testtools.TestCase):
    def test_bad_values_are_refused(self):
        settings = cfg.ConfigOpts()
        conf.register(settings)
        for name, value, hint in [
            ("ironic_reserve_policy", "never", "landing, unavailable"),
            ("ironic_watch_interval", "0", "0.1"),
        ]:
            error = self.assertRaises(
                ValueError, settings.set_override, name, value, "pcicare"
            )
            self.assertIn(hint, str(error))
