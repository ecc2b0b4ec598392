"""The daemon's own checks, called directly, on a sysfs made of files."""

import errno
import json
import pathlib
import shutil
from unittest import mock

import fixtures
from nova.pci import whitelist
from oslo_config import cfg
from oslo_privsep import daemon
from oslo_rootwrap import wrapper
import testtools

from nova_pcicare import privsep
from nova_pcicare.cleaners import base, writer_lock
from nova_pcicare.cleaners.reset import ResetCleaner
from nova_pcicare.hardware import disk_users
from nova_pcicare.privsep import device_spec, disk, entrypoints, pci
from nova_pcicare.privsep.nvme import operations
from testbed.simulator import simulated_drives, simulated_nvme

DRIVE, CARD, VIRTUAL = "0000:81:00.0", "0000:0a:00.0", "0000:0a:10.2"
FUNCTIONS = {
    DRIVE: ("144d", "a80a", "010802"),
    CARD: ("8086", "1572", "020000"),
    VIRTUAL: ("8086", "154c", "020000"),
}


class SysfsTestCase(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.root = pathlib.Path(self.useFixture(fixtures.TempDir()).path)
        self.patch(pci, "DEVICES", self.root / "devices")
        self.patch(disk_users, "host_user", lambda address: None)
        self.patch(privsep.context, "client_mode", False)
        for address, (vendor, product, kind) in FUNCTIONS.items():
            path = pci.DEVICES / address
            path.mkdir(parents=True)
            for name, value in ("vendor", vendor), ("device", product), ("class", kind):
                (path / name).write_text(f"0x{value}\n")
            (path / "reset").touch()
            (path / "config").write_bytes(bytes(9) + bytes.fromhex(kind)[::-1])
        (pci.DEVICES / VIRTUAL / "physfn").symlink_to(pci.DEVICES / CARD)
        (pci.DEVICES / CARD / "virtfn0").symlink_to(pci.DEVICES / VIRTUAL)
        self.configure({"address": "*", "one_time_use": "true"})

    def configure(self, *specs, option="device_spec"):
        lines = "".join(f"{option} = {json.dumps(spec)}\n" for spec in specs)
        (self.root / "nova.conf").write_text(f"[pci]\n{lines}")
        conf = cfg.ConfigOpts()
        conf(["--config-file", str(self.root / "nova.conf")])
        self.useFixture(fixtures.MockPatchObject(entrypoints, "cfg")).mock.CONF = conf
        return conf

    def lock(self, address):
        path = writer_lock.path_for(self.root, "a_host", address)
        writer_lock.has_writer(path)
        return path

    def assert_fails(self, kind, words, function, *arguments):
        self.assertIn(words, str(self.assertRaises(kind, function, *arguments)))


class DeviceSpecTest(SysfsTestCase):
    def test_it_matches_what_nova_matches(self):
        self.useFixture(
            fixtures.MonkeyPatch(
                "nova.pci.utils.is_physical_function",
                lambda *parts: "{}:{}:{}.{}".format(*parts) == CARD,
            )
        )
        addresses = (
            *(DRIVE, CARD, VIRTUAL, "81:00.0", "0A:0.0", "*:0a:*.*", ":81:", ".2", "*"),
            *("10.2", "0:81:00", "0000:82:00.0", " 0000 : 81 : 00 . 0", ""),
            {"bus": "8[0-9]"},
            {"bus": "0", "function": "[1-7]"},
            {"domain": "0000", "bus": "0a", "slot": "00", "function": "0"},
        )
        specs = [{"address": address} for address in addresses] + [
            {},
            {"vendor_id": " 144D"},
            {"vendor_id": "8086", "product_id": "154C"},
            {"product_id": "154c", "address": CARD},
            {"vendor_id": "*", "product_id": "a80b"},
        ]
        for spec in specs:
            conf = self.configure({**spec, "one_time_use": "Yes"})
            novas = whitelist.Whitelist([json.dumps(spec)])
            for address, (vendor, product, _) in FUNCTIONS.items():
                device = {
                    "address": address,
                    "vendor_id": vendor,
                    "product_id": product,
                    "parent_addr": CARD if address == VIRTUAL else None,
                }
                ours = device_spec.is_one_time_use(conf, pci.Function(address))
                theirs = bool(novas.device_assignable(device))
                self.assertEqual((spec, address, theirs), (spec, address, ours))

    def test_a_drive_behind_intel_vmd_is_ignored_as_nova_ignores_it(self):
        shutil.copytree(pci.DEVICES / DRIVE, pci.DEVICES / "10000:01:00.0")
        self.assertEqual(sorted(FUNCTIONS), privsep.check())

    def test_the_first_entry_decides(self):
        self.configure([{"address": CARD}], {"address": "*", "one_time_use": True})
        self.assertEqual([DRIVE], privsep.check())

    def test_the_options_old_name_and_an_interface_name(self):
        (pci.DEVICES / CARD / "net/eth7").mkdir(parents=True)
        spec = {"devname": "eth7", "one_time_use": "1"}
        self.configure(spec, option="passthrough_whitelist")
        self.assertEqual([CARD, VIRTUAL], privsep.check())


class NodeTest(SysfsTestCase):
    def test_only_nodes_that_exist_and_are_refused_are_listed(self):
        (pci.DEVICES / DRIVE / "nvme/nvme3").mkdir(parents=True)
        self.patch(disk_users, "disks", lambda address: ["open", "closed", "absent"])
        self.patch(disk, "DEV", self.root)
        for name in ("nvme3", "open", "closed"):
            (self.root / name).touch()
        with mock.patch("os.access", lambda path, mode: path.name == "open"):
            found = privsep.forbidden_nodes(DRIVE)
        self.assertEqual([f"{self.root}/nvme3", f"{self.root}/closed"], found)

    def test_a_refused_disk_is_told_from_a_missing_one(self):
        self.patch(disk_users, "disks", lambda address: ["nvme3n1"])
        for number, cause in (errno.EPERM, "permission"), (errno.ENOENT, "dev"):
            with mock.patch("os.open", side_effect=OSError(number, "no")):
                fault = self.assertRaises(
                    base.HostFault, entrypoints.disk_size, DRIVE, "nvme3n1"
                )
            self.assertEqual(cause, fault.cause)


class ArgumentTest(SysfsTestCase):
    def refuses(self, words, address=DRIVE, lock=None, operation="binding", *arguments):
        lock = str(lock or self.lock(DRIVE))
        self.assert_fails(
            base.CleanFailed,
            words,
            entrypoints.nvme,
            address,
            lock,
            operation,
            arguments,
        )

    def test_addresses(self):
        self.refuses("not a PCI address", f"../devices/{DRIVE}")
        self.refuses("not on the PCI bus", "0000:99:00.0")
        self.refuses("not an NVMe controller", CARD)
        self.configure({"address": DRIVE, "one_time_use": "false"})
        self.refuses("not one_time_use")

    def test_locks(self):
        missing = writer_lock.path_for(self.root, "elsewhere", DRIVE)
        for lock in (self.lock(CARD), self.root / "nova.conf", missing):
            self.refuses("not the writer lock", lock=lock)
        self.assertFalse(missing.exists())

    def test_operations_and_drivers(self):
        for name in ("run", "_change", "__init__", "admin"):
            self.refuses("not an operation", operation=name)
        self.refuses("cannot be taken from", DRIVE, None, "bind", "../x", "")
        self.refuses("not the name of a driver", DRIVE, None, "bind", "", "a\nb")

    def test_numbers_and_tokens(self):
        drive = simulated_nvme.SimulatedDrive()
        drive.open()
        run = operations.Operations(drive).run
        for words, name, arguments in (
            ("does not fit", "sanitize", [0x202]),
            ("does not fit", "format", [1, 0, 0, 7, 1]),
            ("do not include", "zero", [1, 2000, 49, True]),
            ("16 bytes", "sample", [1, [0], b"a"]),
            ("16 bytes", "pattern", [1, 0, 1, b"a"]),
            ("does not fit", "select_firmware", [1 | 1 << 3]),
            ("does not fit", "select_boot_partition", [2]),
            ("does not fit", "lockdown_log", [4, 0]),
            ("not part of a baseline", "set_feature", [[0x84, 1, 0], 3, b"", True]),
            ("not part of a baseline", "features", [[[0xC1, 0, 0, 0]]]),
            ("no value of", "set_feature", [[0x06, 0, 0], 2, b"", False]),
            ("no value of", "set_feature", [[0x06, 0, 0], 1, b"data", False]),
            ("no such sensor", "set_feature", [[0x06, 0, 1 << 16], 1, b"", False]),
        ):
            lock = self.lock(DRIVE)
            self.assert_fails(base.CleanFailed, words, run, name, arguments, lock)


class ResetTest(SysfsTestCase):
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
        (self.root / "vfio-pci").mkdir()
        (pci.DEVICES / VIRTUAL / "driver").symlink_to(self.root / "vfio-pci")
        (pci.DEVICES / VIRTUAL / "enable").write_text("1\n")
        self.assert_fails(base.DeviceBusy, VIRTUAL, self.reset)
        self.assertEqual("", (pci.DEVICES / CARD / "reset").read_text())


class StartTest(testtools.TestCase):
    def complaint(self, bounding_set):
        status = pathlib.Path(self.useFixture(fixtures.TempDir()).path, "status")
        status.write_text(f"CapEff:\t{0:016x}\nCapBnd:\t{bounding_set:016x}\n")
        self.patch(privsep, "_PROCESS_STATUS", status)
        failure = daemon.FailedToDropPrivileges("exited non-zero (99)")
        self.useFixture(
            fixtures.MockPatchObject(privsep.context, "start", side_effect=failure)
        )
        return str(self.assertRaises(privsep.Unavailable, privsep.check))

    def test_a_daemon_that_does_not_start_names_the_fix(self):
        self.assertIn("exec_dirs", self.complaint(0x1FFFFFFFFFF))

    def test_it_names_the_capabilities_that_a_container_lacks(self):
        dockers_default = 0xA80425FB
        both = "needs CAP_SYS_ADMIN and CAP_DAC_READ_SEARCH,"
        self.assertIn(both, self.complaint(dockers_default))
        one = "needs CAP_DAC_READ_SEARCH,"
        self.assertIn(one, self.complaint(dockers_default | 1 << 21))

    def test_the_filters_pass_our_context_with_novas_files_only(self):
        shipped = pathlib.Path(__file__).parents[3] / "etc/nova/rootwrap.d"
        # Leave out the filter that rootwrap adds by itself.
        loaded = wrapper.load_filters([str(shipped)])
        filters = [one for one in loaded if one.name.startswith("pcicare")]

        def passes(files, context=privsep.context.pypath):
            line = (
                f"privsep-helper {files} --privsep_context {context} "
                "--privsep_sock_path /tmp/tmpab_1/privsep.sock"
            )
            return any(one.match(line.split()) for one in filters)

        one = "--config-file /etc/nova/nova.conf"
        self.assertTrue(passes(one))
        self.assertTrue(passes(f"{one} {one} --config-dir /etc/nova/nova.conf.d"))
        self.assertFalse(passes("--config-file /etc/nova/../../tmp/nova.conf"))
        self.assertFalse(passes("--config-dir /etc/nova/.."))
        self.assertFalse(passes(one, context="another.context"))
