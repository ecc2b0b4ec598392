import testtools

from nova_pcicare.devices.reconciler import schedule


class ScheduleTest(testtools.TestCase):
    def test_idle_devices_share_a_pass_whenever_their_guests_began(self):
        """Each pass lists every domain, so one for each device would be quadratic."""
        now, passes = 0, []
        due = schedule.Schedule(lambda: now)
        for now in range(240):
            if now < 48 and now % 3 == 0:
                due.wake(f"device {now}")
            if devices := due.take_due():
                due.defer(devices, settled=True)
                passes.append((now, len(devices)))

        self.assertEqual([(60, 16), (120, 16), (180, 16)], passes[16:])
