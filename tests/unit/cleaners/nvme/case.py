import json
import pathlib
import socket
import threading

import fixtures
import testtools

from nova_pcicare.cleaners import base, writer_lock
from nova_pcicare.cleaners.nvme import drive, sanitize
from nova_pcicare.cleaners.nvme.cleaner import NvmeCleaner
from testbed.simulator import simulated_drives, simulated_nvme

ADDRESS = "0000:81:00.0"
DEVICE = base.Device(ADDRESS)
SECRET = b"TENANT"


class Clock:
    """Moves only while the cleaner pauses, so a busy machine misses no limit."""

    now = 0.0

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds


class DriveTestCase(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.useFixture(fixtures.Timeout(60, gentle=True))
        self.drives = self.useFixture(simulated_drives.SimulatedDrives())
        self.state_dir = pathlib.Path(self.useFixture(fixtures.TempDir()).path)
        self.lock = writer_lock.path_for(self.state_dir, socket.gethostname(), ADDRESS)
        self.stopping = threading.Event()
        self.checkpoint = {}
        self.progress = []
        self.clock = Clock()
        self.patch(sanitize, "time", self.clock)
        self.patch(simulated_nvme, "time", self.clock)
        real_pause = drive.Drive.pause

        def pause(paused, seconds=0):
            self.clock.sleep(seconds)
            real_pause(paused)

        self.patch(drive.Drive, "pause", pause)

    def used_drive(self, **settings):
        self.drive = self.drives.add(ADDRESS, **settings)
        self.drive.fill(SECRET)
        return self.drive

    def cleaner(self, **options):
        options = {f"nvme_{name}": value for name, value in options.items()}
        return NvmeCleaner(simulated_drives.configuration(self.state_dir, **options))

    def inspect(self):
        return self.cleaner().inspect(DEVICE)

    def clean(self, baseline=None, serial=None, **options):
        job = base.Job(
            DEVICE,
            self.lock,
            serial=serial,
            baseline=json.loads(json.dumps(baseline)),
            checkpoint=self.checkpoint,
            save_checkpoint=self._save,
            report_progress=self.progress.append,
            stopping=self.stopping,
        )
        return self.cleaner(**options).clean(job)

    def assert_cleans(self, **arguments):
        report = self.clean(**arguments)
        self.assertFalse(self.drive.holds(SECRET))
        return report

    def assert_fails(self, kind, words, **arguments):
        error = self.assertRaises(kind, self.clean, **arguments)
        self.assertIn(words, str(error))
        return error

    def assert_refuses(self, kind, words, **arguments):
        before = dict(self.drive.media.pages), self.drive.layout()
        self.assert_fails(kind, words, **arguments)
        self.assertTrue(before == (self.drive.media.pages, self.drive.layout()))

    def _save(self, checkpoint):
        self.checkpoint = json.loads(json.dumps(checkpoint))
