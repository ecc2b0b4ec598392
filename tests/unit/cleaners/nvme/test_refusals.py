import threading

from nova_pcicare.cleaners import base, writer_lock
from nova_pcicare.cleaners.nvme import drive as remote_drive
from tests.unit.cleaners.nvme.case import ADDRESS, SECRET, DriveTestCase


class RefusalTest(DriveTestCase):
    def test_a_drive_that_the_host_uses(self):
        self.used_drive(host_user="it is mounted")
        self.assert_refuses(base.DeviceBusy, "it is mounted")

    def test_a_changed_serial_number(self):
        self.used_drive(serial="NEW")
        self.assert_refuses(base.DeviceUnfit, "from 'OLD' to 'NEW'", serial="OLD")

    def test_a_subsystem_that_serves_another_controller(self):
        drive = self.used_drive(multi_controller=True, shares=(8, 8))
        drive.namespaces[2].controllers = {7}
        self.assert_refuses(base.DeviceUnfit, "controller 7, which has namespace 2")

    def test_an_offline_virtual_function_serves_nobody(self):
        drive = self.used_drive(multi_controller=True, offline_secondaries=(7,))
        drive.namespaces[1].controllers = {7}
        self.assert_cleans()

    def test_a_shared_namespace_whose_users_are_unknown(self):
        drive = self.used_drive(multi_controller=True, has_management=False)
        drive.namespaces[1].shared = True
        self.assert_refuses(base.DeviceUnfit, "cannot say")

    def test_a_write_protected_namespace(self):
        self.used_drive(shares=(8, 8)).namespaces[2].write_protected = True
        self.assert_refuses(base.DeviceUnfit, "Namespace 2 is write-protected")

    def test_a_drive_that_is_locked_or_that_a_tenant_can_lock(self):
        for flags in (0b111, 0b011):
            self.used_drive(locking=flags)
            self.assert_refuses(base.DeviceUnfit, "PSID")

    def test_opal_that_nobody_enabled_is_no_lock(self):
        self.used_drive(locking=0b1001)
        self.assert_cleans()


class HealthTest(DriveTestCase):
    def test_a_warning_is_erased_and_then_unfit(self):
        self.used_drive(critical_warning=0b100)
        self.assertIn("reliability is degraded", self.assert_cleans().unfit_reason)

    def test_read_only_media_is_still_sanitized(self):
        drive = self.used_drive(critical_warning=0b1000)
        drive.namespaces[1].write_protected = True
        self.assert_fails(base.DeviceUnfit, "without proof")
        self.assertFalse(drive.holds(SECRET))

    def test_a_drive_that_does_not_come_up_gets_its_binding_back(self):
        drive = self.used_drive(comes_up=False, driver="vfio-pci")
        self.assert_refuses(base.CleanFailed, "did not come up")
        self.assertEqual("vfio-pci", drive.driver)

    def test_a_damaged_record_of_the_binding_is_named(self):
        self.used_drive()
        (self.state_dir / "bindings").mkdir()
        (self.state_dir / "bindings" / ADDRESS).write_text("[")
        self.assert_refuses(base.CleanFailed, "is damaged")


class WriterTest(DriveTestCase):
    def test_every_write_holds_the_lock(self):
        writes = {0x01, 0x08, 0x0D, 0x15, 0x80, 0x84}
        seen = set()

        def note(command):
            if command.opcode in writes:
                seen.add((command.opcode, writer_lock.has_writer(self.lock)))

        for method in ("sanitize-block", "format-crypto", "write-zeroes"):
            self.used_drive(shares=(4, 4), before=note)
            self.assert_cleans(methods=[method])
        self.assertEqual({(opcode, True) for opcode in writes}, seen)
        self.assertFalse(writer_lock.has_writer(self.lock))

    def hang_in(self, opcode, then=lambda: None):
        release = threading.Event()
        self.addCleanup(release.set)

        def hang(command):
            if command.opcode == opcode:
                then()
                release.wait()

        self.used_drive(sanicap=0, before=hang)

    def test_a_stop_leaves_a_running_format_holding_the_lock(self):
        self.hang_in(0x80, then=self.stopping.set)
        self.assertRaises(base.Interrupted, self.clean)
        self.assertTrue(writer_lock.has_writer(self.lock))
        self.assertRaises(base.DeviceBusy, self.inspect)

    def test_a_hung_command_fails_the_attempt_and_blocks_the_next(self):
        self.patch(remote_drive, "ANSWER_SECONDS", 1)
        self.hang_in(0x80)
        self.assert_fails(base.CleanFailed, "no answer", stall_timeout=0.1)
        self.assert_fails(base.DeviceBusy, "still busy with format")
