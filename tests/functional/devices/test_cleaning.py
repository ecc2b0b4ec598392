"""Cleans side by side, failures, stopping, and what monitoring hears of them."""

import json

from oslo_messaging.notify import _impl_test as sent_notifications
from prometheus_client import parser

from nova_pcicare.cleaners import writer_lock
from nova_pcicare.devices import traits
from testbed.embedded import cloud, faults


class CleaningTest(cloud.JudgedCloud):
    def test_a_hung_clean_delays_nothing_else(self):
        self.add_host(drives=2)
        stuck = self.boot()
        (hung,) = self.drives_of(stuck)
        hung.hang()
        self.delete(stuck)
        self.wait_for(hung, "cleaning")

        server = self.boot()
        (other,) = self.drives_of(server)
        self.delete(server)

        self.assert_comes_back(other)
        self.assertEqual((stuck["id"], 1), (hung.tenant, self.reserved(hung)))

    def test_no_more_cleans_run_than_the_limit(self):
        self.flags(group="pcicare", max_concurrent_cleans=2)
        drives = self.add_host(drives=3)
        server = self.boot(flavor=self.flavor(drives=3))
        for drive in drives:
            drive.hang()
        self.delete(server)

        def states():
            records = [self.record(drive) for drive in drives]
            return sorted((r.state.value, r.waiting_for or "") for r in records)

        queued = ("dirty", "a free worker: [pcicare] max_concurrent_cleans")
        expected = [("cleaning", ""), ("cleaning", ""), queued]
        self.wait_until(lambda: states() == expected, states)
        for drive in drives:
            drive.hang(False)
        for drive in drives:
            self.assert_comes_back(drive)

    def test_failures_end_in_quarantine_with_the_reason(self):
        self.flags(group="pcicare", retry_interval=0.02, max_clean_attempts=3)
        (drive,) = self.add_host()
        server = self.boot()
        drive.fail()
        self.delete(server)

        self.wait_for(drive, "quarantined", waiting_for="controller is on fire")
        self.restart()
        self.assert_kept(drive, server)
        self.assertEqual(3, self.shown(drive)["attempts"])
        self.assertIn(traits.QUARANTINED, self.traits(drive))

        drive.fail(False)
        self.ask("release", drive)
        self.assert_comes_back(drive)
        self.assertNotIn(traits.QUARANTINED, self.traits(drive))

    def test_a_failed_clean_is_tried_at_once_after_a_restart(self):
        self.flags(group="pcicare", retry_interval=3600)
        (drive,) = self.add_host()
        drive.fail()
        self.delete(self.boot())
        self.wait_for(drive, "dirty", waiting_for="a retry")
        drive.fail(False)
        self.restart()
        self.assert_comes_back(drive)

    def test_stopping_and_pausing_end_a_long_clean(self):
        (drive,) = self.add_host()
        lock = writer_lock.path_for(self.state_dir, "host1", drive.address)
        drive.hang()
        self.delete(self.boot())
        self.wait_until(lambda: writer_lock.has_writer(lock), "the script to run")

        self.stop("host1")
        self.wait_until(lambda: not writer_lock.has_writer(lock), "the script to end")
        shown = self.shown(drive)
        self.assertEqual(("dirty", False), (shown["state"], shown["service_running"]))

        self.start("host1")
        self.wait_for(drive, "cleaning")
        self.run_command("pause")
        self.wait_for(drive, "dirty", waiting_for="paused")
        self.assertEqual(0, self.shown(drive)["attempts"])

        drive.hang(False)
        self.run_command("resume")
        self.assert_comes_back(drive)

    def test_an_orphaned_cleaner_keeps_the_drive_back(self):
        (drive,) = self.add_host()
        server = self.boot()
        with writer_lock.writing(
            writer_lock.path_for(self.state_dir, "host1", drive.address)
        ):
            self.delete(server)
            self.wait_for(drive, "dirty", waiting_for="an earlier clean")
            self.assert_kept(drive, server)
        self.assert_comes_back(drive)

    def test_only_reserved_changes_and_clean_drives_cost_placement_no_request(self):
        self.add_host("host2", driver=cloud.STOCK)
        (drive,) = self.add_host()
        self.run_command("pause")
        self.delete(self.boot("host1"))
        self.set_inventory(drive, allocation_ratio=0.5, step_size=7)
        before = self.inventory(drive)

        self.run_command("resume")
        self.assert_comes_back(drive)

        self.assertEqual(before | {"reserved": 0}, self.inventory(drive))
        self.periodic("host2")
        with faults.placement_requests() as ours:
            self.settle()
            self.periodic("host1")
        with faults.placement_requests() as stock:
            self.periodic("host2")
        # The one more is for the pools, which any host looks for.
        self.assertRegex(ours.pop()[1], "/aggregates$")
        self.assertEqual(len(stock), len(ours), ours)


class MonitoringTest(cloud.JudgedCloud):
    def metrics(self):
        families = parser.text_string_to_metric_families(self.metrics_file.read_text())
        return {
            (sample.name.removeprefix("nova_pcicare_"), *sample.labels.values()): (
                sample.value
            )
            for family in families
            for sample in family.samples
        }

    def notifications(self):
        return [
            (message["event_type"], message["payload"])
            for _, message, *_ in sent_notifications.NOTIFICATIONS
            if message["event_type"].startswith("pcicare.device.clean.")
        ]

    def test_a_failure_an_unreserve_and_a_clean_are_all_told(self):
        sent_notifications.reset()
        self.metrics_file = self.state_dir / "pcicare.prom"
        self.flags(
            group="pcicare", metrics_file=str(self.metrics_file), retry_interval=3600
        )
        (drive,) = self.add_host()
        server = self.boot()
        drive.fail()
        self.delete(server)
        self.wait_for(drive, "dirty", waiting_for="a retry")
        self.set_inventory(drive, reserved=0)
        self.periodic()
        self.settle()
        self.assertEqual(1, self.metrics()["devices", "dirty"])
        self.assertGreater(self.metrics()["oldest_dirty_age_seconds",], 0)

        drive.fail(False)
        self.ask("clean", drive, "--wait")
        self.settle()

        metrics = self.metrics()
        for name in ("clean_failures_total", "outside_unreserves_total"):
            self.assertEqual(1, metrics[name,], name)
        self.assertEqual(1, metrics["clean_duration_seconds_count",])
        self.assertEqual(
            (0, 1), (metrics["devices", "dirty"], metrics["devices", "clean"])
        )
        self.wait_until(lambda: len(self.notifications()) == 4, self.notifications)
        kinds, payloads = zip(*self.notifications())
        self.assertEqual(
            ["start", "error", "start", "end"], [k.split(".")[-1] for k in kinds]
        )
        self.assertIn("on fire", payloads[1]["reason"])
        certificate = json.loads(self.ask("certificate", drive, "-f", "json"))
        self.assertEqual(certificate, payloads[3]["certificate"])
        self.assertEqual(
            (server["id"], server["tenant_id"], "host1", 2),
            tuple(
                certificate[k] for k in ("server_uuid", "project_id", "host", "attempt")
            ),
        )
