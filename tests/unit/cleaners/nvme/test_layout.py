import itertools
import subprocess
from unittest import mock

from nova_pcicare.cleaners import base
from nova_pcicare.privsep import signatures
from tests.unit.cleaners.nvme.case import ADDRESS, DEVICE, SECRET, DriveTestCase


def detach_one(drive):
    drive.namespaces[2].controllers.clear()


def detach_all(drive):
    for namespace in drive.namespaces.values():
        namespace.controllers.clear()


def delete_one(drive):
    del drive.namespaces[1]


def delete_all(drive):
    drive.namespaces.clear()


def use_up_the_ids(drive):
    delete_all(drive)
    for _ in range(drive.max_namespaces):
        drive.add_namespace(1)


def extend_blocks(drive):
    drive.namespaces[1].flbas, drive.namespaces[1].dps = 0x11, 1


def add_metadata(drive):
    drive.namespaces[2].flbas = 3


TENANTS = (
    detach_one,
    detach_all,
    delete_one,
    delete_all,
    use_up_the_ids,
    extend_blocks,
    add_metadata,
)


class LayoutTest(DriveTestCase):
    def test_whatever_a_tenant_did_all_is_erased_and_restored(self):
        kinds = ("sanitize-block", "format-user-data", "write-zeroes", "overwrite")
        for tenant, method in itertools.product(TENANTS, kinds):
            # The operator leaves a quarter unallocated.
            drive = self.used_drive(shares=(8, 4), capacity=256 << 10)
            drive.namespaces[2].flbas = 2
            expected, baseline = drive.layout(), self.inspect().layout
            tenant(drive)
            self.clean(baseline=baseline, methods=[method])
            self.assertEqual(
                (tenant, method, expected, False),
                (tenant, method, drive.layout(), self.can_read_secret()),
            )

    def can_read_secret(self):
        """Look in every block that a plain namespace could have."""
        return SECRET in self.drive.media.read(0, self.drive.capacity)

    def test_without_a_baseline_there_is_one_plain_namespace(self):
        for tenant in TENANTS:
            drive = self.used_drive(shares=(8, 4), sanicap=0)
            tenant(drive)
            self.assert_cleans()
            self.assertEqual({1: (16, 0, 0, True)}, drive.layout())

    def test_a_drive_without_namespace_management_keeps_its_namespaces(self):
        drive = self.used_drive(shares=(8, 8), has_management=False)
        extend_blocks(drive)
        self.assert_cleans()
        self.assertEqual({1: (8, 0, 0, True), 2: (8, 0, 0, True)}, drive.layout())

    def test_an_operators_protection_and_detached_namespace_come_back(self):
        drive = self.used_drive(shares=(8, 8))
        extend_blocks(drive)
        detach_one(drive)
        expected, baseline = drive.layout(), self.inspect().layout
        delete_all(drive)
        self.assert_cleans(baseline=baseline)
        self.assertEqual(expected, drive.layout())

    def test_a_layout_that_does_not_fit_asks_for_relearn(self):
        self.used_drive(shares=(8, 8))
        baseline = self.inspect().layout
        self.used_drive(has_management=False)
        self.assert_fails(base.DeviceUnfit, "device relearn", baseline=baseline)

    def test_an_unreadable_baseline_is_refused_before_the_erase(self):
        self.used_drive()
        for baseline in ({"version": 2}, {"version": 1, "namespaces": [{}]}, {}):
            self.assert_refuses(base.DeviceUnfit, "device relearn", baseline=baseline)

    def test_capacity_that_cannot_be_reached_is_not_passed_over(self):
        self.used_drive(shares=(8,), sanicap=0, errors={("admin", 0x0D): 0x115})
        self.assert_fails(base.CleanFailed, "insufficient capacity")


class InspectTest(DriveTestCase):
    def test_it_changes_nothing(self):
        drive = self.used_drive(driver="vfio-pci", override="vfio-pci", sanicap=2)
        before = dict(drive.media.pages)
        found = self.inspect()
        self.assertEqual((drive.serial, None), (found.serial, found.signature))
        self.assertEqual({"HW_NVME_BES", "HW_NVME_WZS"}, found.traits)
        self.assertEqual(("vfio-pci", "vfio-pci"), drive.binding())
        self.assertTrue(before == drive.media.pages)

    def test_a_blkid_that_cannot_open_its_input_has_not_found_nothing(self):
        with (
            mock.patch("os.path.exists", return_value=False),
            mock.patch("shutil.which", return_value="blkid"),
        ):
            self.assertRaises(
                base.HostFault, signatures.find, lambda at, size: bytes(size), 4096
            )

    def test_it_finds_signatures_in_any_namespace(self):
        image = self.state_dir / "image"
        for name, make in (
            ("ext4", "mkfs.ext4 -q"),
            ("swap", "mkswap -q"),
            ("minix", "mkfs.minix"),
            ("ceph_bluestore", r"printf 'bluestore block device\n' 1<>"),
        ):
            image.write_bytes(bytes(4 << 20))
            subprocess.run(
                f"PATH=/usr/sbin:/sbin:$PATH {make} {image}",
                shell=True,
                check=True,
                capture_output=True,
            )
            drive = self.drives.add(ADDRESS, shares=(8, 8), capacity=8 << 20)
            drive.media.write(drive.capacity // 2, image.read_bytes())
            self.assertEqual(
                f"a signature of {name} on namespace 2", self.inspect().signature
            )

    def test_one_byte_anywhere_is_data(self):
        job = base.Job(DEVICE, self.lock)
        for offset in (0, 300_001, (1 << 20) - 1):
            drive = self.drives.add(ADDRESS, shares=(8, 8), driver="vfio-pci")
            self.assertIsNone(self.cleaner().find_data(job))
            drive.media.write(offset, b"x")
            self.assertIn(
                f"namespace {1 + offset // (1 << 19)}", self.cleaner().find_data(job)
            )
            self.assertEqual("vfio-pci", drive.driver)

    def test_the_noise_of_a_crypto_erase_is_known_again_until_it_is_written_to(self):
        drive = self.used_drive(sanicap=1)
        left = self.clean().fingerprint
        self.assertEqual(left, self.inspect().fingerprint)
        drive.media.write(5000, b"x")
        self.assertNotEqual(left, self.inspect().fingerprint)

    def test_a_detached_namespace_may_hold_anything(self):
        detach_one(self.drives.add(ADDRESS, shares=(8, 8)))
        self.assertIn("detached namespace 2", self.inspect().signature)

    def test_a_drive_that_cannot_be_read_is_not_called_empty(self):
        self.used_drive(errors={("io", 0x02): 0x281})
        self.assertRaises(base.CleanFailed, self.inspect)

    def test_it_waits_for_a_sanitize(self):
        self.used_drive(stalls_at=0.5).start_sanitize(2)
        self.assertRaises(base.DeviceBusy, self.inspect)
