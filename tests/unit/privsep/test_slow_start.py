"""The time that the daemon takes to start is not held against a device."""

import threading
import types

import testtools

from nova_pcicare import privsep
from nova_pcicare.cleaners import base
from nova_pcicare.cleaners.nvme import drive


class SlowStartTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.now = 0
        self.patch(drive, "time", types.SimpleNamespace(monotonic=lambda: self.now))

    def assert_gives_up(self, kind):
        def is_set():
            self.now += 25
            return False

        never, stop = threading.Event(), types.SimpleNamespace(is_set=is_set)
        self.addCleanup(never.set)
        return self.assertRaises(kind, drive.patiently, never.wait, stop, 60)

    def test_a_start_that_does_not_end_is_the_hosts_fault(self):
        with privsep.context.start_lock:
            error = self.assert_gives_up(privsep.Unavailable)
        self.assertEqual("privsep", error.cause)

    def test_a_device_has_its_whole_time_after_the_start(self):
        self.patch(privsep, "is_starting", lambda: self.now <= 50)
        error = self.assert_gives_up(base.CleanFailed)
        self.assertIn("The device gave no answer in 60 s", str(error))
        self.assertEqual(125, self.now)
