"""The reset cleaner and the daemon's side of it, on a sysfs made of files."""

import errno
import shutil

import fixtures

from nova_pcicare.cleaners import base, reset
from nova_pcicare.cleaners.reset import ResetCleaner
from nova_pcicare.privsep import (
    bus_reset,
    entrypoints,
    pci,
    pci_facts,
)
from nova_pcicare.privsep import reset as resets
from testbed.simulator import simulated_drives
from tests.unit.privsep.sysfs import CARD, DRIVE, VIRTUAL, SysfsTestCase


class CardTestCase(SysfsTestCase):
    def setUp(self):
        super().setUp()
        self.patch(reset, "BOOT_SECONDS", 0)

    def cleaner(self, **options):
        return ResetCleaner(simulated_drives.configuration(self.root, **options))

    def reset(self, baseline=None, **options):
        job = base.Job(base.Device(CARD), self.lock(CARD), baseline=baseline)
        return self.cleaner(**options).clean(job)

    def install_card(self):
        # In a plain file, the ROM's switch overwrites the first two bytes.
        (pci.DEVICES / CARD / "rom").write_bytes(b"0\n a ROM")
        (pci.DEVICES / CARD / "vpd").write_bytes(b"\x82 a card")
        return self.cleaner().inspect(base.Device(CARD)).layout

    def change(self, name, offset):
        with (pci.DEVICES / CARD / name).open("r+b") as file:
            file.seek(offset)
            file.write(b"!")


class ResetTest(CardTestCase):
    def test_a_card_that_is_as_it_was(self):
        baseline = self.install_card()
        config = (pci.DEVICES / CARD / "config").read_bytes()
        report = self.reset(baseline)
        self.assertEqual((None, baseline), (report.unfit_reason, report.baseline))
        self.assertIn("IDs, option ROM, vital product data", report.output)
        self.assertEqual(config, (pci.DEVICES / CARD / "config").read_bytes())

    def test_each_change_is_named_at_every_clean(self):
        for name, offset, words in (
            ("config", 8, "revision 21"),
            ("config", 0x2E, "subsystem 0000:0021"),
            ("vpd", 3, "its vital product data from"),
            ("rom", 5, "its option ROM from"),
        ):
            baseline = self.install_card()
            self.change(name, offset)
            report = self.reset(self.reset(baseline).baseline)
            self.assertIn(words, report.unfit_reason)
        self.assertIsNone(self.reset(baseline, reset_checks=[" IDs"]).unfit_reason)

    def test_a_card_from_before_gains_a_baseline_on_trust(self):
        self.install_card()
        report = self.reset()
        self.assertIsNone(report.unfit_reason)
        self.assertIn("Taken on trust", self.reset(report.baseline).output)
        self.change("rom", 5)
        self.assertIn("option ROM", self.reset(report.baseline).unfit_reason)

    def test_what_the_host_forbids_is_no_change(self):
        baseline = self.install_card()
        self.useFixture(fixtures.MockPatch("os.pwrite", side_effect=PermissionError))
        report = self.reset(baseline)
        self.assertEqual((None, baseline), (report.unfit_reason, report.baseline))
        self.assertIn("does not let us read: option ROM", report.output)

    def test_the_daemon_reads_no_other_file(self):
        read = entrypoints.read_pci_facts
        self.assert_fails(base.CleanFailed, "not a check", read, CARD, ["resource0"])

    def test_it_is_recorded_as_a_reset(self):
        self.assertEqual("reset", self.reset().level)
        self.assertEqual("1", (pci.DEVICES / CARD / "reset").read_text())

    def test_a_device_that_does_not_come_back(self):
        self.patch(pci, "RETURN_SECONDS", 0.1)
        (pci.DEVICES / CARD / "config").write_bytes(b"\xff" * 64)
        self.assert_fails(base.DeviceUnfit, "did not come back", self.reset)

    def test_a_device_without_a_reset(self):
        (pci.DEVICES / CARD / "reset").unlink()
        self.assert_fails(base.DeviceUnfit, "no way to reset", self.reset)

    def test_a_virtual_function_in_a_guest(self):
        self.bind(VIRTUAL, "vfio-pci", enabled=True)
        self.assert_fails(base.DeviceBusy, VIRTUAL, self.reset)
        self.assertEqual("", (pci.DEVICES / CARD / "reset").read_text())


class SleepyCardTest(CardTestCase):
    def read_as_blank(self, when):
        digest = pci_facts._digest
        self.patch(
            pci_facts, "_digest", lambda path: "blank" if when() else digest(path)
        )

    def test_a_card_that_vfio_has_put_to_sleep_is_woken_for_its_baseline(self):
        awake, state = self.install_card(), pci.DEVICES / CARD / "power_state"
        self.bind(CARD, "vfio-pci")
        state.write_text("D3hot\n")
        self.read_as_blank(lambda: state.read_text() == "D3hot\n")
        self.patch(resets, "_answers", lambda function: state.write_text("D0\n"))
        self.assertEqual(awake, self.install_card())

    def test_one_that_cannot_be_woken_has_no_rom_on_record(self):
        (pci.DEVICES / CARD / "power_state").write_text("D3cold\n")
        self.assertEqual(["ids"], list(self.install_card()["pci"]))

    def test_what_an_earlier_release_could_not_read_is_no_baseline(self):
        baseline = self.install_card()
        report = self.reset({"pci": {**baseline["pci"], "rom": "unreadable"}})
        self.assertIsNone(report.unfit_reason)
        self.assertEqual(baseline["pci"], report.baseline["pci"])

    def test_a_card_that_is_slow_to_boot_is_read_again(self):
        baseline, reads = self.install_card(), iter(range(3))
        self.patch(reset, "BOOT_SECONDS", 3600)
        self.useFixture(fixtures.MockPatch("threading.Event.wait", return_value=False))
        self.patch(reset, "_ask", lambda work, stopping: work())
        self.read_as_blank(lambda: next(reads, None) is not None)
        self.assertIsNone(self.reset(baseline).unfit_reason)

    def test_a_rom_that_stays_blank_has_changed(self):
        baseline = self.install_card()
        self.read_as_blank(lambda: True)
        self.assertIn("to blank", self.reset(baseline).unfit_reason)


class GpuTest(CardTestCase):
    GPU, AUDIO = "0000:41:00.0", "0000:41:00.1"

    def setUp(self):
        super().setUp()
        for address, kind in (self.GPU, "030200"), (self.AUDIO, "040300"):
            path = self.root / "bridge" / address
            shutil.copytree(pci.DEVICES / DRIVE, path)
            (path / "class").write_text(f"0x{kind}\n")
            (path / "config").write_bytes(bytes(9) + bytes.fromhex(kind)[::-1])
            (path / "reset_method").write_text("flr pm\n")
            (path / "iommu_group").mkdir()
            (pci.DEVICES / address).symlink_to(path)
            self.bind(address, "vfio-pci")
        self.hot_reset = self.useFixture(
            fixtures.MockPatchObject(bus_reset, "_hot_reset")
        ).mock

    def reset(self):
        return self.cleaner().clean(
            base.Job(base.Device(self.GPU), self.lock(self.GPU))
        )

    def test_a_whole_card_gets_a_bus_reset_which_is_still_no_erase(self):
        report = self.reset()
        self.assertIn("Nothing was erased. Reset: bus.", report.output)
        self.assertEqual(("reset", 1), (report.level, self.hot_reset.call_count))

    def test_a_card_that_is_partly_anothers_gets_its_own_reset(self):
        for driver, words in ("vfio-pci", "a guest has"), ("snd", "snd driver has"):
            self.bind(self.AUDIO, driver, enabled=True)
            output = self.reset().output
            self.assertRegex(output, f"Reset: flr. .*{words} {self.AUDIO}")
        self.hot_reset.assert_not_called()

    def test_so_does_one_that_vfio_refuses(self):
        self.hot_reset.side_effect = OSError(errno.ENODEV, "no bridge")
        self.assertRegex(self.reset().output, "Reset: flr. .*no bridge")
