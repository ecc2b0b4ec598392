from nova_pcicare.cleaners import base
from testbed.simulator.simulated_nvme import MIB
from tests.unit.cleaners.nvme.case import DriveTestCase


class SanitizeTest(DriveTestCase):
    def stop_during_sanitize(self, **settings):
        drive = self.used_drive(stalls_at=0.5, **settings)
        drive.before = lambda _: drive.sanitizes and self.stopping.set()
        self.assertRaises(base.Interrupted, self.clean)
        self.stopping.clear()
        drive.before = None
        return drive

    def finish_soon(self, drive):
        due = self.clock.now + 0.2

        def finish(command):
            if self.clock.now > due:
                drive.stalls_at = None

        drive.before = finish

    def test_a_running_one_is_picked_up_after_a_restart(self):
        drive = self.stop_during_sanitize(driver="vfio-pci", override="vfio-pci")
        self.assertEqual("nvme", drive.driver)
        self.finish_soon(drive)
        report = self.assert_cleans()
        self.assertEqual((1, "purge"), (len(drive.sanitizes), report.level))
        self.assertEqual(("vfio-pci", "vfio-pci"), drive.binding())

    def test_one_that_ended_while_we_were_down_is_proved_not_repeated(self):
        drive = self.stop_during_sanitize()
        drive.stalls_at = None
        self.assertIn("markers gone", self.assert_cleans().verification)
        self.assertEqual(1, len(drive.sanitizes))

    def test_one_that_was_never_sent_is_not_taken_for_done(self):
        drive = self.used_drive(errors={("admin", 0x84): 0x006}, log_style="stale")
        self.assertRaises(base.CleanFailed, self.clean)
        self.assertIn("token", self.checkpoint)
        drive.errors.clear()
        self.assert_cleans()

    def test_another_drives_checkpoint_proves_nothing(self):
        self.stop_during_sanitize(serial="OLD")
        self.used_drive(serial="NEW", log_style="stale")
        self.assert_cleans()

    def test_a_tenants_sanitize_is_waited_for_and_not_trusted(self):
        drive = self.used_drive(stalls_at=0.5)
        drive.start_sanitize(2)
        self.finish_soon(drive)
        self.assert_cleans()
        self.assertEqual([2, 4], drive.sanitizes)

    def test_a_stall_ends_in_quarantine(self):
        self.used_drive(stalls_at=0.25)
        self.assert_fails(base.DeviceUnfit, "stood at 25%", stall_timeout=0.2)

    def test_progress_of_65535_is_no_stall(self):
        self.used_drive(log_style="no-progress", firmware_seconds=0.5, estimate=1)
        self.assertEqual("purge", self.assert_cleans(stall_timeout=0.2).level)

    def test_progress_of_65535_for_ever_meets_the_limit(self):
        self.used_drive(log_style="no-progress", stalls_at=0.5)
        self.assert_fails(base.DeviceUnfit, "its limit", stall_timeout=0.2)

    def test_the_limit_grows_with_the_drive(self):
        self.drive = self.drives.add(
            "0000:81:00.0", capacity=1024 * MIB, firmware_seconds=0.5
        )
        self.assert_cleans(stall_timeout=0.2)
        self.assertTrue(any(0 < fraction < 1 for fraction in self.progress))

    def test_an_earlier_success_in_the_log_is_not_believed(self):
        self.used_drive(log_style="stale", starts_late=0.2, firmware_seconds=0.2)
        self.assert_cleans()

    def test_an_empty_log_makes_it_a_clear_and_says_so(self):
        self.used_drive(log_style="zeros", firmware_seconds=0.2)
        report = self.assert_cleans()
        self.assertEqual("clear", report.level)
        self.assertIn("does not confirm", report.output)

    def test_an_empty_log_cannot_reach_a_floor_of_purge(self):
        self.used_drive(log_style="zeros")
        self.assert_fails(base.DeviceUnfit, "no proven purge", minimum_level="purge")

    def test_a_failed_one_is_retried_out_of_failure_mode(self):
        self.used_drive(failing_sanitizes=1)
        error = self.assert_fails(base.CleanFailed, "sanitize failed")
        self.assertNotIsInstance(error, base.DeviceUnfit)
        self.assert_cleans()

    def test_a_tenants_unrestricted_failure_is_left(self):
        self.used_drive(failing_sanitizes=1).start_sanitize(0b1010)
        self.assert_cleans(methods=["format-crypto"])
