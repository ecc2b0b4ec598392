import pathlib

import fixtures
import testtools

from nova_pcicare.hardware import disk_users

ADDRESS = "0000:81:00.0"


class HostUseTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.root = pathlib.Path(self.useFixture(fixtures.TempDir()).path)
        # As native multipath lays a drive out, beside a plain neighbour.
        self.disk(f"{ADDRESS}/nvme/nvme3/nvme1c3n1", "0:0")
        self.disk("virtual/nvme-subsys1/nvme1n1", "259:4")
        self.disk("0000:82:00.0/nvme/nvme0/nvme0n1", "259:0")
        self.write("sys/block/nvme1n1/nvme1n1p1/partition", "1")
        self.write("sys/block/nvme1n1/nvme1n1p1/dev", "259:5")

    def write(self, name, text=""):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(text)

    def disk(self, place, number):
        self.write(f"sys/devices/{place}/dev", number)
        target = self.root / "sys/devices" / place
        (self.root / "sys/block").mkdir(exist_ok=True)
        (self.root / "sys/block" / target.name).symlink_to(target)

    def user(self):
        return disk_users.host_user(ADDRESS, self.root)

    def test_a_neighbours_mount_is_not_ours(self):
        self.write("proc/self/mountinfo", "1 0 259:0 / / rw - ext4 /dev/nvme0n1 rw")
        self.assertIsNone(self.user())

    def test_a_partition_that_only_the_host_has_mounted(self):
        self.write("proc/1/mountinfo", "1 0 259:5 / /srv rw - vfat /dev/root rw")
        self.assertEqual("/dev/nvme1n1p1 is mounted on '/srv'", self.user())

    def test_btrfs_with_its_own_device_number(self):
        self.write("proc/self/mountinfo", "1 0 0:31 / /srv rw - btrfs /dev/nvme1n1 rw")
        self.assertEqual("/dev/nvme1n1 is mounted on '/srv'", self.user())

    def test_a_holder_that_is_neither_lvm_nor_md(self):
        self.write("sys/block/nvme1n1/holders/dm-0")
        self.write("sys/block/dm-0/dm/name", "crypt\n")
        self.assertEqual("/dev/nvme1n1 is held by 'crypt'", self.user())
