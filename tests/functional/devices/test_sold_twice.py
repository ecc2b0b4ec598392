"""Under load, placement on MariaDB accepts several claims on one device of total 1."""

from unittest import mock

from nova.pci import stats

from testbed.embedded import cloud, faults


class SoldTwiceTest(cloud.JudgedCloud):
    def test_a_second_allocation_neither_gets_the_drive_nor_frees_it(self):
        (drive,) = self.add_host()
        first = self.boot()
        self.set_inventory(drive, total=2, reserved=0)
        # As the scheduler sees the host until the first build has reached it.
        with (
            mock.patch.object(
                stats.PciDeviceStats, "support_requests", return_value=True
            ),
            faults.placement_requests() as seen,
        ):
            second = self.boot(expect="ERROR")
        self.assertIn(("PUT", f"/allocations/{second['id']}"), seen)

        self.delete(second)
        self.periodic()
        self.assert_kept(drive, first)
        self.delete(first)
        self.assert_comes_back(drive)
