"""Placement follows Ironic between periodic tasks, through outages and moves."""

import threading
from unittest import mock

from nova.compute import resource_tracker
from oslo_concurrency import lockutils

from nova_pcicare.boundary import placement
from nova_pcicare.ironic import reader, reservations
from testbed.embedded.ironic import cloud, service


class WatchingTest(cloud.Cloud):
    def test_thread_follows_maintenance_and_ends_with_the_service(self):
        self.flags(group="pcicare", ironic_watch_interval=0.1)
        (node,) = self.begin(1)
        self.wire.before("GET", "/nodes", lambda: 500)
        self.ironic.maintain(node)
        service.wait_until(lambda: not self.offered(), "the node to be reserved")
        self.ironic.maintain(node, False)
        service.wait_until(self.offered, "the node to be offered")
        (thread,) = [t for t in threading.enumerate() if t.name == "pcicare-ironic"]
        self.compute.stop()
        service.wait_until(lambda: not thread.is_alive(), "the thread to end")

    def test_a_poll_writes_only_what_has_changed(self):
        nodes = self.begin(4)
        for changed in [], nodes[:2], []:
            for node in changed:
                self.ironic.maintain(node)
            with self.placement_requests() as seen:
                self.poll()
            self.assertEqual(
                sorted(changed * 2), sorted(url.split("/")[2] for _, url in seen)
            )
        # Nova's own update starts from what the watcher wrote.
        with self.placement_requests() as seen:
            self.periodic()
        self.assertNotIn("PUT", [method for method, _ in seen])

    def test_a_poll_queues_behind_claims_once(self):
        for node in self.begin(3):
            self.ironic.maintain(node)
        with (
            mock.patch.object(lockutils, "lock", wraps=lockutils.lock) as lock,
            mock.patch.object(reservations, "FRESH_FOR", 3600),
        ):
            self.poll()
        taken = [call.args[0] for call in lock.call_args_list]
        self.assertEqual(1, taken.count(resource_tracker.COMPUTE_RESOURCE_SEMAPHORE))
        self.assertEqual(set(), self.offered())

    def test_polls_short_of_time_take_the_longest_waiting_first(self):
        nodes = self.begin(2)
        for node in nodes:
            self.ironic.maintain(node)
        self.poll()
        for node in nodes:
            self.ironic.maintain(node, False)
        # Each poll now has time for one change.
        with mock.patch.object(reservations, "FRESH_FOR", 0):
            self.poll()
            (first,) = self.offered()
            self.ironic.maintain(first)
            self.poll()
            self.ironic.maintain(first, False)
            self.poll()
        self.assertEqual(set(nodes) - {first}, self.offered())

    @cloud.needs_to_see_shards
    def test_clean_wait_clean_failed_and_deleted(self):
        node, deleted = self.begin(2)
        self.ironic.gate(node, "ramdisk").touch()
        self.delete(self.boot())
        self.ironic.wait_for(node, "clean wait")
        self.ironic.delete(deleted)
        self.poll()
        self.assertEqual([1, 1], self.reserved(node, deleted))
        self.ironic.provision(node, "abort", "clean failed")
        self.periodic()
        self.poll()
        self.assertEqual([node], [rp["uuid"] for rp in self._get_all_providers()])
        self.assertEqual(set(), self.offered())
        self.ironic.gate(node, "ramdisk").unlink()
        self.ironic.provision(node, "manage", "manageable")
        self.ironic.provision(node, "provide", "available")
        (new,) = self.ironic.enrol(1)
        self.poll()
        self.assertEqual({node, new}, self.offered())

    def test_restarts_in_mid_clean(self):
        node, ready = self.begin(2)
        self.ironic.stall_cleaning(node)
        self.delete(self.boot())
        self.ironic.start_cleaning(ready)
        self.compute.stop()
        self.start()
        self.poll()
        self.assertEqual(set(), self.offered())
        self.ironic.finish_cleaning(ready)
        # Nova's list calls one node free, but Ironic is gone before we can ask.
        self.periodic_overtaken_by(self.ironic.kill)
        self.assertRaises(reader.NoAnswer, self.poll)
        self.assertEqual(set(), self.offered())
        self.ironic.start()
        self.ironic.wait_for(node, "clean failed")
        self.poll()
        self.assertEqual({ready}, self.offered())

    def test_failed_writes_to_placement_are_made_up_for(self):
        first, second = self.begin(2)
        self.ironic.maintain(first)
        self.ironic.maintain(second)

        def refuse_first(method, url):
            return 503 if method == "PUT" and first in url else None

        with self.placement_requests(refuse_first):
            self.assertRaises(placement.Outage, self.poll)
            self.assertEqual({first}, self.offered())
            self.periodic()
        self.poll()
        self.assertEqual(set(), self.offered())

    def test_shard_and_group_hold_on_every_page(self):
        self.flags(group="ironic", shard="a", conductor_group="rack1")
        ours = self.ironic.enrol(2, shard="a")
        self.ironic.regroup("rack1", *ours, *self.ironic.enrol(1, shard="b"))
        self.ironic.enrol(1, shard="a")
        self.start()
        request = self.wire.request

        def in_pages(method, url, params, **kwargs):
            return request(method, url, params=params | {"limit": 1}, **kwargs)

        self.wire.seen.clear()
        with mock.patch.object(self.wire, "request", in_pages):
            self.assertEqual(
                set(ours), set(self.driver.pcicare.builds.reader.own_nodes())
            )
            self.assertEqual(3, len(self.wire.seen))
            self.poll()
        self.assertEqual(set(ours), self.offered())

    def test_node_moves_to_another_service_and_back(self):
        self.flags(group="ironic", shard="a")
        (node,) = self.ironic.enrol(1, shard="a")
        old = self.start()
        self.ironic.set(node, shard="b")
        self.flags(group="ironic", shard="b")
        new = self.start("other")
        old.manager.driver.pcicare.poller.poll()
        self.assertEqual({node}, self.offered())
        # Until a service takes it over, no build may be sent to the one it left.
        self.ironic.set(node, shard="a")
        new.manager.driver.pcicare.poller.poll()
        self.assertEqual(set(), self.offered())
        self.flags(group="ironic", shard="a")
        self.flags(host="metal")
        old.manager.update_available_resource(self.admin())
        new.manager.driver.pcicare.poller.poll()
        self.assertEqual("metal", self.boot()["OS-EXT-SRV-ATTR:host"])
