"""A poll asks only for what has changed, and misses nothing by that."""

import datetime
import time
from unittest import mock
from urllib import parse

from nova_pcicare.ironic import node_cache, poller, reservations
from testbed.embedded.ironic import cloud


def ago(seconds):
    now = datetime.datetime.now(datetime.timezone.utc)
    return now.replace(microsecond=0) - datetime.timedelta(seconds=seconds)


class PollingTest(cloud.Cloud):
    def idle(self, count, **fields):
        """Nodes that last changed an hour ago."""
        self.order = self.ironic.enrol(count, **fields)
        self.ironic.stamp(ago(3600), *self.order)
        self.start()
        return self.order

    def asked(self):
        """Poll, and return the paths that were asked for, with their limits."""
        with mock.patch.object(self.wire, "request", wraps=self.wire.request) as sent:
            self.poll()
        return [
            (parse.urlparse(call.args[1]).path, call.kwargs["params"].get("limit"))
            for call in sent.call_args_list
        ]

    def test_the_last_good_poll_is_known_for_the_list_of_hosts(self):
        before = time.time()
        self.idle(1)
        self.assertGreater(self.driver.pcicare.health()["last_pass"], before)

    @cloud.needs_to_see_shards
    def test_an_idle_poll_reads_one_node_whatever_other_shards_do(self):
        self.flags(group="ironic", shard="a")
        nodes = self.idle(4, shard="a")
        self.ironic.stamp(None, nodes[0])
        self.ironic.enrol(2, shard="b")
        self.periodic()
        self.assertEqual(
            [("/v1/shards", None), ("/v1/nodes/detail", "1")], self.asked()
        )
        self.ironic.maintain(nodes[0])
        self.assertNotIn(("/v1/nodes", None), self.asked())
        self.assertEqual(set(nodes[1:]), self.offered())

    def test_stamps_that_tie_come_late_or_are_far_off(self):
        late, tied, first, ahead, behind = nodes = self.idle(5)
        # The test's own pace must not matter.
        self.patch(node_cache, "OVERLAP", 600)
        now = ago(0)
        for node, stamp in (
            (behind, ago(1800)),
            (first, now),
            (tied, now),
            (ahead, ago(-3600)),
            (late, ago(3)),
        ):
            self.ironic.maintain(node)
            self.ironic.stamp(stamp, node)
            self.poll()
            self.assertEqual([1], self.reserved(node), nodes.index(node))

    def test_more_changes_than_a_page_holds(self):
        nodes = self.idle(4)
        self.patch(node_cache, "MOST_UPDATES", 2)
        # On a busy machine, one poll would not have time for every write.
        self.patch(reservations, "FRESH_FOR", 3600)
        for node in nodes:
            self.ironic.maintain(node)
        self.poll()
        self.assertEqual(set(), self.offered())

    @cloud.needs_to_see_shards
    def test_nodes_that_vanish_from_the_shard_or_group(self):
        self.flags(group="ironic", shard="a", conductor_group="")
        deleted, moved, swapped, regrouped = self.idle(4, shard="a")
        (arrival,) = self.ironic.enrol(1, shard="b")

        def swap():
            self.ironic.set(swapped, shard="b")
            self.ironic.set(arrival, shard="a")

        def regroup():
            self.ironic.regroup("rack2", regrouped)
            self.ironic.stamp(ago(0), regrouped)

        for node, change in (
            (deleted, lambda: self.ironic.call("DELETE", f"nodes/{deleted}")),
            (moved, lambda: self.ironic.set(moved, shard="b")),
            (swapped, swap),
            (regrouped, regroup),
        ):
            change()
            listed = ("/v1/nodes", None) in self.asked()
            self.assertEqual([1], self.reserved(node))
            self.assertEqual(node in (deleted, swapped), listed)
        self.assertEqual({arrival}, self.offered())

    def test_an_ironic_that_does_not_list_its_shards(self):
        self.flags(group="ironic", shard="a")
        for _ in range(9):
            self.wire.before("GET", "/shards", lambda: 403)
        moved, free = self.idle(2, shard="a")
        self.ironic.set(moved, shard="b")
        self.assertNotIn(("/v1/nodes", None), self.asked())
        self.assertEqual({free}, self.offered())
        self.assertEqual(1, self.stdlog.logger.output.count("baremetal:shards:get"))

    def test_a_change_that_leaves_no_stamp_releases_nothing_and_is_found_later(self):
        self.flags(group="ironic", conductor_group="", peer_list=["metal"])
        used, idle = self.idle(2)
        self.ironic.stall_cleaning(used)
        self.delete(self.boot())
        self.ironic.wait_for(used, "cleaning")
        self.ironic.stamp(ago(7200), used)
        self.ironic.regroup("rack2", idle)
        self.poll()
        self.assertEqual([1, 0], self.reserved(used, idle))
        self.periodic()
        self.poll()
        self.assertEqual([1, 1], self.reserved(used, idle))

    def test_polls_slow_down_until_a_node_changes(self):
        self.flags(group="pcicare", ironic_watch_interval=3000)
        self.flags(group="pcicare", ironic_idle_watch_interval=3600)
        (node,) = self.idle(1)
        self.patch(poller, "IDLE_AFTER", 600)
        self.assertEqual(3000, self.driver.pcicare.poller.interval)
        self.driver.pcicare.poller._changed_at -= 600
        self.poll()
        self.assertEqual(3600, self.driver.pcicare.poller.interval)
        self.ironic.maintain(node)
        self.poll()
        self.assertEqual(3000, self.driver.pcicare.poller.interval)
