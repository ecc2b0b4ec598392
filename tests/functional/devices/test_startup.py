"""Bad settings stop the service, with the option's name and the fix."""

import fixtures

from nova_pcicare import errors
from testbed.embedded import cloud


class StartupTest(cloud.Cloud):
    DEVICE_TYPE = "type-PF"

    def refusal(self, kind=errors.SettingsError, **hardware):
        self.attempts = getattr(self, "attempts", 0) + 1
        return str(
            self.assertRaises(kind, self.add_host, f"h{self.attempts}", **hardware)
        )

    def test_bad_options(self):
        plain_file = self.state_dir / "plain"
        plain_file.touch()
        for option, value, expected in (
            ("cleaners", ["command", "shred"], "no cleaner 'shred'. Choose from"),
            ("state_dir", f"{plain_file}/below", "Make it a directory"),
            ("erase_delay", ["evacuation:60"], "Write cause:seconds"),
            ("metrics_file", "/nowhere/x.prom", "Give the full path"),
        ):
            good = cloud.CONF.pcicare[option]
            self.flags(group="pcicare", **{option: value})
            self.assertRegex(self.refusal(), rf"\[pcicare\] {option}: .*{expected}")
            self.flags(group="pcicare", **{option: good})

        for command, expected in ((plain_file, "chmod"), ("/no/such", "full path")):
            self.cleaner_command = lambda host, command=command: str(command)
            self.assertRegex(self.refusal(), f"cleaner_command: .*{expected}")

    def test_settings_that_void_the_protection(self):
        self.offer(self.spec | self.TAGS | {"physical_network": "physnet1"})
        self.assertIn("both one_time_use and physical_network", self.refusal())

        functions = {"product_id": "1515", "physical_network": "physnet1"}
        self.offer(self.spec | self.TAGS, functions)
        self.assertIn("0000:81:00.1 is offered too", self.refusal(virtual_functions=1))

    def test_pci_in_placement_off_is_reported(self):
        self.flags(group="filter_scheduler", pci_in_placement=False)
        self.flags(group="pcicare", cleaners=[" Command ", "NVMe"])
        (drive,) = self.add_host()
        self.assertIn("pci_in_placement is off", self.stdlog.logger.output)

        self.run_command("pause")
        self.delete(self.boot())
        self.boot(expect="ERROR")
        self.run_command("resume")
        self.assert_comes_back(drive)

    def test_an_untested_nova(self):
        metadata = fixtures.MockPatch("nova_pcicare.boundary.releases.metadata")
        self.useFixture(metadata)

        def version(number):
            metadata.mock.version.return_value = number

        version("35.0.0.0rc1")
        self.assertRegex(self.refusal(errors.UnsupportedNova), "35.0.*allow_newer_nova")
        self.flags(group="pcicare", allow_newer_nova=True)
        self.add_host()
        self.boot()

        name = "nova.pci.manager.PciDevTracker._free_device"
        with fixtures.MockPatch(name, lambda self, renamed: None):
            self.assertIn("_free_device", self.refusal(errors.UnsupportedNova))
        version("26.3.0")
        self.assertRegex(self.refusal(errors.UnsupportedNova), "26.3.0.*nova 27 to 34")

    def test_a_nova_that_lacks_a_private_name(self):
        name = "nova.pci.manager.PciDevTracker._free_device"
        self.useFixture(fixtures.MonkeyPatch(name, fixtures.MonkeyPatch.delete))
        self.assertRegex(
            self.refusal(errors.UnsupportedNova), "_free_device.*nova 27 to 34"
        )
