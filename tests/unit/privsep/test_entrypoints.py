"""The daemon's own checks, called directly, on a sysfs made of files."""

import errno
import json
import pathlib
import shutil
import struct
from unittest import mock

import fixtures
from nova.pci import whitelist
from oslo_privsep import daemon
from oslo_rootwrap import wrapper
import testtools

from nova_pcicare import privsep
from nova_pcicare.cleaners import base, disks, registry, writer_lock
from nova_pcicare.cleaners.nvme.cleaner import NvmeCleaner
from nova_pcicare.hardware import disk_users
from nova_pcicare.privsep import device_spec, disk, entrypoints, pci
from nova_pcicare.privsep.nvme import controller_memory, operations
from testbed.simulator import simulated_drives, simulated_nvme
from tests.unit.privsep.sysfs import CARD, DRIVE, FUNCTIONS, VIRTUAL, SysfsTestCase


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


class WhatTheHostCanTellTest(SysfsTestCase):
    def serial_in(self, *capabilities):
        config = bytearray((pci.DEVICES / DRIVE / "config").read_bytes().ljust(4096))
        for at, kind, following, body in capabilities:
            struct.pack_into("<IQ", config, at, following << 20 | 1 << 16 | kind, body)
        (pci.DEVICES / DRIVE / "config").write_bytes(config)
        return entrypoints.pcie_serial(DRIVE)

    def test_a_pcie_serial_number_is_found_in_the_extended_capabilities(self):
        errors = (0x100, 1, 0x148, 0)
        self.assertEqual("00000000000000ab", self.serial_in(errors, (0x148, 3, 0, 171)))
        for last in (3, 0, 0), (3, 0, 2**64 - 1), (4, 0x100, 1), (4, 0xFFC, 1):
            self.assertIsNone(self.serial_in(errors, (0x148, *last)))

    def test_a_controller_whose_disks_cannot_be_seen_does_not_pass_for_blank(self):
        reader, device = disks.DiskReader(None), base.Device(CARD, pci_class="010700")
        self.bind(CARD, "mpt3sas")
        self.assertIsNone(reader.inspect(device))
        self.bind(CARD, "vfio-pci")
        self.assertIn("no driver of the host shows", reader.inspect(device).signature)

    def test_the_kernels_placeholder_is_not_taken_for_a_serial_number(self):
        shown = pci.DEVICES / DRIVE / "nvme/nvme0/serial"
        shown.parent.mkdir(parents=True)
        reader = NvmeCleaner(simulated_drives.configuration(self.root))
        for text, serial in ("(efault)\n", None), ("S1    \n", "S1"):
            shown.write_text(text)
            self.assertEqual(serial, reader.identify(base.Device(DRIVE)))

    def test_any_storage_controller_counts_as_having_data(self):
        cleaners = registry.Registry({})
        self.assertTrue(cleaners.stores_data(base.Device(CARD, pci_class="010700")))
        self.assertFalse(cleaners.stores_data(base.Device(CARD, pci_class="030200")))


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

    def test_other_drives_nodes_stand_in_for_those_of_a_parked_one(self):
        self.patch(disk, "DEV", self.root)
        (self.root / "nvme7").touch()
        with mock.patch("os.access", return_value=False):
            found = [privsep.forbidden_nodes(address) for address in (DRIVE, CARD)]
        self.assertEqual([[f"{self.root}/nvme7"], []], found)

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


class IommuGroupTest(SysfsTestCase):
    def test_a_drive_is_left_as_it_is_while_a_guest_has_its_group(self):
        for address in (DRIVE, CARD):
            (pci.DEVICES / DRIVE / "iommu_group/devices" / address).mkdir(parents=True)
        self.bind(DRIVE, "nvme")
        self.bind(DRIVE, "vfio-pci")
        self.bind(CARD, "vfio-pci", enabled=True)
        lock = str(self.lock(DRIVE))

        fault = self.assertRaises(
            base.HostFault, entrypoints.nvme, DRIVE, lock, "open", []
        )

        self.assertEqual("iommu", fault.cause)
        self.assertIn(f"A guest has {CARD}", str(fault))
        self.assertFalse((self.root / "drivers/vfio-pci/unbind").exists())


class LockdownTest(SysfsTestCase):
    """Under Secure Boot the kernel lets no BAR be mapped."""

    def clear(self, bars, table=None, io_ports=None):
        path, config = pci.DEVICES / DRIVE, bytearray(256)
        config[0x34], config[0x40:0x42] = 0x40, (0x01, 0x70)
        if table is not None:
            config[0x70], config[0x74], config[0x78] = 0x11, table, 0x80 | table
        if io_ports:
            config[0x10 + 4 * io_ports] = 1
        (path / "config").write_bytes(config)
        for bar in (0, *bars):
            (path / f"resource{bar}").touch()
        (self.root / "drivers").mkdir(exist_ok=True)
        with mock.patch("mmap.mmap", side_effect=PermissionError):
            return controller_memory.clear(pci.Function(DRIVE))

    def test_a_bar_for_msi_x_or_io_ports_is_no_memory_of_a_tenants(self):
        self.assertEqual([], self.clear([4], table=4))
        self.assertEqual([], self.clear([2, 4], table=4, io_ports=2))

    def test_any_other_may_be(self):
        self.assertRaises(base.DeviceUnfit, self.clear, [4], table=0)
        self.assertRaises(base.DeviceUnfit, self.clear, [2, 4], table=4)

    def test_so_may_a_buffer_that_shares_the_bar(self):
        (pci.DEVICES / DRIVE / "nvme/nvme0/cmb").mkdir(parents=True)
        self.assertRaises(base.DeviceUnfit, self.clear, [4], table=4)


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
