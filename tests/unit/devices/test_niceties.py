"""What only informs never holds up a drive."""

import pathlib
import threading
from unittest import mock

import fixtures
import prometheus_client
import testtools

from nova_pcicare.cleaners import base
from nova_pcicare.devices import metrics, nicety, observer
from nova_pcicare.devices.ledger import tables
from nova_pcicare.devices.reconciler import follower
from testbed.model import world


class NicetiesTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.useFixture(fixtures.FakeLogger())
        self.log = self.useFixture(fixtures.MockPatchObject(nicety, "LOG")).mock
        self.directory = pathlib.Path(self.useFixture(fixtures.TempDir()).path)
        self.host = world.World(self.directory, slots=1)
        (self.slot,) = self.host.slots.values()
        self.host.run()

    def observe_with(self, watcher):
        self.host.observer = watcher
        self.host.start()

    def assert_drives_come_back(self):
        for server in ("first", "second"):
            self.host.use_and_leave(self.slot, server)
            self.host.run()
            found = self.slot.drive.tenant, self.slot.provider.reserved
            self.assertEqual((None, False), found)

    def test_metrics_that_cannot_be_written_are_one_warning(self):
        self.observe_with(metrics.Metrics("unused.prom", self.host.settings))
        with mock.patch.object(
            prometheus_client, "write_to_textfile", side_effect=AttributeError("bug")
        ):
            self.assert_drives_come_back()
        self.log.warning.assert_called_once()

    def test_an_observer_that_fails_at_every_event(self):
        broken = mock.Mock(spec=observer.Observer)
        for event in ("clean_ended", "clean_failed", "surveyed"):
            getattr(broken, event).side_effect = RuntimeError("no more threads")
        self.observe_with(broken)
        self.assert_drives_come_back()
        self.assertEqual(2, broken.clean_ended.call_count)

    def test_traits_that_cannot_be_looked_up(self):
        self.host.usable_traits = mock.Mock(side_effect=TypeError("bug"))
        self.assert_drives_come_back()

    def test_a_follower_outlives_a_bug(self):
        told = threading.Event()
        listener = mock.Mock(tell=lambda *news: told.set())
        self.patch(follower, "FIRST_RETRY", 0.01)
        following = follower.Follower(self.host.reconciler.ledger, listener)
        self.addCleanup(following.stop)
        with mock.patch.object(tables.Tables, "cursor", side_effect=[KeyError(), 0]):
            following.start()
            self.assertTrue(told.wait(30))

    def test_a_host_fault_leaves_the_metrics_when_it_is_over(self):
        file = self.directory / "host.prom"
        self.observe_with(metrics.Metrics(str(file), self.host.settings))
        self.host.cleaner_error = base.HostFault("privsep", "injected")
        self.host.use_and_leave(self.slot, "tenant")
        self.host.run()
        self.assertIn('host_fault_devices{cause="privsep"} 1.0', file.read_text())

        self.host.cleaner_error = None
        self.host.run(seconds=60)

        self.assertNotIn('cause="privsep"', file.read_text())
