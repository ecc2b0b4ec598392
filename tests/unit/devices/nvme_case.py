import pathlib

import fixtures
import testtools

from nova_pcicare import privsep
from nova_pcicare.hardware import disk_users
from testbed.model import nvme_world
from testbed.simulator import simulated_drives

SMALL = 128 << 10


class NvmeHostTestCase(testtools.TestCase):
    """The reconciler, the ledger and the commands, with the real cleaners."""

    def setUp(self):
        super().setUp()
        self.useFixture(fixtures.FakeLogger())
        self.directory = pathlib.Path(self.useFixture(fixtures.TempDir()).path)
        self.bay = self.useFixture(simulated_drives.SimulatedDrives())
        # Nothing here may reach this machine's own disks, or start a root daemon.
        self.patch(disk_users, "disks", lambda *where: [])
        self.patch(privsep.context, "start", lambda: self.fail("It needed root."))

    def start(self, settings="", classes=("CUSTOM_NVME",), **drive):
        drives = [
            self.bay.add(f"0000:81:{n:02x}.0", serial=f"S{n}", capacity=SMALL, **drive)
            for n in range(len(classes))
        ]
        self.host = nvme_world.NvmeWorld(self.directory, self.bay, settings, classes)
        self.host.run()
        self.slots = list(self.host.slots.values())
        self.slot, self.drive = self.slots[0], drives[0]

    def record(self, slot=None):
        return self.host.record((slot or self.slot).address)

    def ask(self, *words, status=0, **options):
        found, out, err = self.host.command("device", *words, **options)
        self.assertEqual(status, found, err)
        return err if status else out

    def assert_offered(self, slot=None):
        slot = slot or self.slot
        record = self.record(slot)
        found = record.state.value, record.attempt.failure, slot.provider.reserved
        self.assertEqual(("clean", None, False), found)

    def assert_quarantined(self, words, slot=None):
        slot = slot or self.slot
        record = self.record(slot)
        found = record.state.value, slot.provider.reserved
        self.assertEqual(("quarantined", True), found)
        self.assertIn(words, record.attempt.failure)
