"""The udev rule and the deactivation of volumes, under Debian's own udev rules."""

import re

from testbed.lab import tenant_data
from tests.lab.nvme_rig import BYSTANDER, PAIR, PYTHON, SATA, RigTestCase

RULE = "/etc/udev/rules.d/10-nova-pcicare.rules"
#: What a host makes of each kind of contents.
ACTIVATED = {"lvm": "dm-0", "md": "md127", "bcache and btrfs": "bcache0"}
LABEL = f"by-label/{tenant_data.LABEL}"


class UdevTestCase(RigTestCase):
    def setUp(self):
        super().setUp()
        self.slots = list(map(self.guest.address, PAIR))
        self.park()
        self.ask("remove_rule")
        self.sh("modprobe btrfs; /lib/systemd/systemd-udevd --daemon")
        self.sh(f"udevadm trigger --settle {self.disk(BYSTANDER)}")
        self.addCleanup(self.tidy_up)

    def tidy_up(self):
        for address in (*self.slots, SATA):
            self.ask("take", address=address, tenants=self.slots)
        self.park()
        self.sh("udevadm settle; udevadm control --exit; rm -rf /dev/block /dev/disk")

    def park(self):
        for drive in PAIR:
            self.bind(drive, "vfio-pci")

    def write(self, kind, paths=None):
        paths = paths or [self.guest.backing_file(drive) for drive in PAIR]
        for path, image in zip(paths, tenant_data.images()[kind]):
            with path.open("r+b") as file:
                file.write(image)

    def plug_in(self):
        for drive in PAIR:
            self.bind(drive, "nvme")
            self.disk(drive)
        self.sh("while grep -qs nvme_scan_work /proc/[0-9]*/stack; do sleep 0.1; done")

    def seen_by_host(self):
        listed = self.sh(
            "udevadm settle; ls -d /sys/block/*/slaves/* /dev/disk/by-*/* "
            "/sys/fs/bcache/*-* 2> /dev/null; true"
        )
        made = r"dm-\d+|md\d+|bcache[\d/]|by-(?:part)?(?:label|uuid)/\S+"
        return set(re.findall(made, listed))

    def take(self, tenants=None):
        for address in self.slots:
            self.ask("take", address=address, tenants=tenants or self.slots)


class RuleTest(UdevTestCase):
    def test_the_host_reads_nothing_of_a_drive_that_appears(self):
        self.ask("refresh_rule")
        for kind in ACTIVATED:
            self.write(kind)
            self.plug_in()
            self.assertEqual(set(), self.seen_by_host(), kind)
            self.park()

    def test_an_inspection_writes_the_rule_before_it_shows_a_disk(self):
        self.write("md")
        self.sh(f"udevadm control --reload; test ! -e {RULE}")
        self.ask("operate", address=self.slots[0], name="show_disks")
        self.assertEqual(set(), self.seen_by_host())

    def test_a_cleaner_finds_a_parked_drives_disks_by_their_links(self):
        for address in self.slots:
            self.ask("operate", address=address, name="show_disks")
            self.sh(f"test -b /dev/disk/by-path/pci-{address}-nvme-1")
        self.sh("test -b /dev/disk/by-id/nvme-QEMU_NVMe_Ctrl_LEFT_1")

    def test_drives_are_known_by_serial_number_when_addresses_shift(self):
        self.ask("refresh_rule")
        self.write("md")
        self.plug_in()
        self.ask("refresh_rule")
        self.park()
        hosts = self.disk(BYSTANDER)
        shifted = self.guest.address(BYSTANDER)
        self.sh(f"sed -Ei 's/{'|'.join(self.slots)}/{shifted}/' {RULE}")
        self.addCleanup(self.sh, f"rm -f {RULE}")
        self.sh("udevadm control --reload")

        self.plug_in()

        self.assertEqual(set(), self.seen_by_host())
        self.sh(f"udevadm trigger --settle {hosts}")
        self.assertNotIn("UDEV_DISABLE", self.sh(f"udevadm info {hosts}"))

    def test_a_disk_on_another_kind_of_controller(self):
        self.write("md", [self.guest.directory / "sata.img"])
        self.sh("modprobe -a sd_mod ahci; until test -b /dev/sda; do sleep 0.1; done")
        self.sh("udevadm trigger --action=add --settle /dev/sda")
        self.assertIn("md127", self.seen_by_host())

        self.ask("take", address=SATA, tenants=[])
        self.sh("udevadm trigger --action=add --settle /dev/sda")

        self.assertEqual(set(), self.seen_by_host())


class DeactivationTest(UdevTestCase):
    def activate(self, kind):
        self.write(kind)
        # LVM activates a group only once in a boot.
        self.sh("rm -rf /run/lvm/*_online")
        self.plug_in()
        self.assertLessEqual({ACTIVATED[kind], LABEL}, self.seen_by_host())

    def test_without_the_rule_the_host_activates_each_kind_and_we_undo_it(self):
        for kind in ACTIVATED:
            self.activate(kind)

            self.take()

            self.assertEqual(set(), self.seen_by_host(), kind)
            self.park()
            self.sh(f"rm {RULE}; udevadm control --reload")

    def assert_left_alone(self, pattern, **arguments):
        before = self.seen_by_host()
        self.assert_refused(f"DeviceBusy: .*{pattern}", self.take, **arguments)
        covered, _ = self.ask("refresh_rule")
        self.assertEqual(set(), set(covered) & set(self.slots))
        self.assertEqual(before, self.seen_by_host())

    def test_a_volume_that_is_mounted_or_open(self):
        self.activate("lvm")
        self.sh("mount -o ro /dev/tenant/data /mnt")
        try:
            self.assert_left_alone("'tenant-data' is mounted on '/mnt'")
        finally:
            self.sh("umount /mnt")
        with self.running("sh -c 'echo ready; exec sleep 999' < /dev/tenant/data"):
            self.assert_left_alone("'tenant-data' is open")

    def test_an_idle_volume_beside_a_partition_that_the_host_uses(self):
        self.activate("lvm")
        hold = f'import os, time; os.open("{self.disk(PAIR[0])}p1", os.O_EXCL)'
        self.in_background(f"{PYTHON} -uc '{hold}; print(\"ready\"); time.sleep(999)'")
        self.assert_left_alone("p1 is open")

    def test_an_array_that_also_lies_on_anothers_drive(self):
        self.activate("md")
        self.assert_left_alone("not that tenant's", tenants=self.slots[:1])
