"""Which drives the udev rule covers. The lab shows what udev makes of it."""

import errno
import shutil
from unittest import mock

from nova_pcicare.hardware import disk_users, host_udev
from nova_pcicare.privsep import block_stack, entrypoints, pci, udev_rule
from tests.unit.privsep.sysfs import DRIVE, SysfsTestCase

OTHER = "0000:82:00.0"


class RuleTest(SysfsTestCase):
    def setUp(self):
        super().setUp()
        shutil.copytree(pci.DEVICES / DRIVE, pci.DEVICES / OTHER)
        self.conf = self.configure({"address": "81:00.0", "one_time_use": "yes"})
        self.disks, self.mounted = {}, set()
        self.patch(block_stack, "BLOCKS", self.root / "block")
        self.patch(block_stack, "is_mounted", self.mounted.__contains__)
        self.patch(disk_users, "disks", lambda address: self.disks.get(address, []))

    def show(self, address, serial):
        name = f"nvme{address[6]}n1"
        (block_stack.BLOCKS / name / "device").mkdir(parents=True, exist_ok=True)
        (block_stack.BLOCKS / name / "device/serial").write_bytes(serial + b"   \n")
        self.disks[address] = [name]

    def refresh(self, *taken):
        rule = udev_rule.refresh(self.conf, taken)
        return dict(rule.slots), sorted(serial for _, serial in rule.hosts)

    def test_a_drive_that_the_host_could_already_see_is_covered_once_it_is_taken(self):
        self.show(DRIVE, b"DATA")
        self.show(OTHER, b"ROOT")
        self.assertEqual(({}, ["DATA", "ROOT"]), self.refresh())
        self.assertFalse(host_udev.RULE.exists())
        self.assertEqual(({DRIVE: "DATA"}, ["ROOT"]), self.refresh(DRIVE))
        self.assertEqual(({DRIVE: "DATA"}, ["ROOT"]), self.refresh())
        self.assertEqual(({DRIVE: "DATA"}, ["ROOT"]), self.refresh(OTHER))

    def test_a_parked_drive_and_an_empty_slot_are_covered(self):
        self.assertEqual(({DRIVE: ""}, []), self.refresh())
        host_udev.RULE.unlink()
        shutil.rmtree(pci.DEVICES / DRIVE)
        self.assertEqual(({DRIVE: ""}, []), self.refresh())

    def test_the_hosts_disk_stays_its_own_when_it_shifts_into_a_covered_slot(self):
        self.show(OTHER, b"ROOT")
        self.refresh()
        del self.disks[OTHER]
        self.assertEqual(({DRIVE: ""}, ["ROOT"]), self.refresh())
        self.show(DRIVE, b"ROOT")
        self.assertEqual(({}, ["ROOT"]), self.refresh())

    def test_a_disk_that_the_host_has_mounted_is_never_covered(self):
        self.refresh()
        self.show(DRIVE, b"NEW")
        self.mounted.add(DRIVE)
        self.assertEqual(({}, ["NEW"]), self.refresh())

    def test_a_tenants_drive_stays_covered_at_a_new_address(self):
        self.conf = self.configure({"vendor_id": "144d", "one_time_use": "yes"})
        aside = (pci.DEVICES / OTHER).rename(self.root / OTHER)
        self.show(DRIVE, b"DATA")
        self.refresh(DRIVE)
        aside.rename(pci.DEVICES / OTHER)
        self.disks.clear()
        self.show(OTHER, b"DATA")
        self.assertEqual("DATA", self.refresh()[0][OTHER])

    def test_it_goes_with_the_last_entry_in_device_spec(self):
        self.refresh()
        self.conf = self.configure({"address": DRIVE})
        self.refresh()
        self.assertFalse(host_udev.RULE.exists())

    def test_a_serial_number_cannot_become_a_rule(self):
        self.show(DRIVE, b'a",\nRUN+="x*\xff')
        self.refresh(DRIVE)
        self.assertIn('=="a???RUN???x??", GOTO', host_udev.RULE.read_text())

    def test_one_that_cannot_be_written_is_reported_and_raises_nothing(self):
        with mock.patch("os.fsync", side_effect=OSError(errno.EROFS, "read-only")):
            covered, problem = entrypoints.refresh_udev_rule()
        self.assertEqual([], covered)
        self.assertIn("read-only", problem)
