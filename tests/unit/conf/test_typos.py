import pathlib

import fixtures
from oslo_config import cfg
import testtools

from nova_pcicare import conf
from nova_pcicare.conf import typos


class TyposTest(testtools.TestCase):
    def mistakes(self, text, cleaners_loaded=True):
        directory = pathlib.Path(self.useFixture(fixtures.TempDir()).path)
        (directory / "10-ours.conf").write_text(text)
        settings = cfg.ConfigOpts()
        conf.register(settings)
        settings.register_opt(cfg.StrOpt("key"), group="pcicare_acme")
        settings(["--config-dir", str(directory)])
        return " ".join(map(str, typos.find(settings, cleaners_loaded)))

    def test_each_is_named_with_its_fix(self):
        for text, expected in (
            ("[pcicare]\nobserve_onyl = true", "observe_onyl: .*Write observe_only"),
            ("[pcicare]\nObserve-Only = true", "Write observe_only"),
            ("[pcicare]\ncolour = red", "colour: .*Remove it"),
            ("[pcicare_privsep]\nhelper_comand = x", "Write helper_command"),
            ("[pci_care]\nobserve_only = true", r"Name it \[pcicare\]"),
            ("[nova-pcicare]\nobserve_only = true", r"Name it \[pcicare\]"),
            ("[pcicare ]\nobserve_only = true", r"Name it \[pcicare\]"),
            ("[pcicare_devices]\nobserve_only = true", r"Name it \[pcicare\]"),
            ("[pcicare-privsep]\nuser = x", r"Name it \[pcicare_privsep\]"),
            ("[DEFAULT]\nobserve_only = true", r"Move it to \[pcicare\]"),
            ("[pci]\nobserve_only = true", r"Move it to \[pcicare\]"),
        ):
            self.assertRegex(self.mistakes(text), expected)

    def test_one_in_the_environment(self):
        self.useFixture(fixtures.EnvironmentVariable("OS_PCICARE__OBSERVEONLY", "1"))
        self.assertIn("Write observe_only", self.mistakes(""))

    def test_what_is_right_or_not_ours_passes(self):
        text = (
            "[PCICare]\nobserve_only = true\n[pcicare_privsep]\nhelper_command = x\n"
            "[pcicare_acme]\nkey = 1\n[pci]\nalias = x\n[cache]\n[ironic]\n[privsep]\n"
            "[nova_sys_admin]\nhelper_command = x\n[vif_plug_ovs_privileged]\n"
        )
        self.assertEqual("", self.mistakes(text))

    def test_a_controller_allows_for_the_options_of_others_cleaners(self):
        text = "[pcicare]\ncleaners = acme\nacme_passes = 3\n"
        self.assertEqual("", self.mistakes(text, cleaners_loaded=False))
        self.assertIn("acme_passes", self.mistakes(text))
