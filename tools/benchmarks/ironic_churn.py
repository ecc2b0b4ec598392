"""Tenants rebuild a small pool of slowly cleaning nodes, while some are repaired."""

import collections
from concurrent import futures
import datetime
import itertools
import random
import statistics
import threading
import time

import nova.conf
from nova.scheduler.client.report import SchedulerReportClient
import requests

from nova_pcicare.boundary import patching
from nova_pcicare.services import controller
from testbed.embedded.ironic import cloud

NODES = 20
TENANTS = 4
CLEANING = 8
PERIODIC = 60
MAINTENANCE = 10
SAMPLE = 0.5
HEADING = (
    f"{{builds}} builds by {TENANTS} tenants on {NODES} nodes that clean for "
    f"{CLEANING} s, 3 at a time in maintenance for {MAINTENANCE} s; "
    "targets: 0 failed with a node free, schedulable and reserved within 5 s"
)
LISTING = (
    "nodes?fields=uuid,provision_state,provision_updated_at,instance_uuid,maintenance"
)


class Churn(cloud.Cloud):
    builds = 200
    with_hooks = True

    def measure(self):
        for option in "ironic_watch_interval", "ironic_node_wait":
            nova.conf.CONF.clear_override(option, "pcicare")
        if self.with_hooks:
            controller.install()
            self.addCleanup(patching.restore_classes)
        self.flags(group="filter_scheduler", shuffle_best_same_weighed_hosts=True)
        self.nodes = self.ironic.enrol(NODES)
        for node in self.nodes:
            self.ironic.gate(node, "seconds").write_text(str(CLEANING))
        self.start()
        self.done = threading.Event()
        self.tickets = itertools.count()
        #: What the observer saw: when, and the nodes that Ironic called free.
        self.free = [(time.monotonic(), set(self.nodes))]
        self.failures, self.to_offer, self.to_reserve = [], [], []
        self.faults = collections.Counter()
        #: When each node last went into or out of maintenance, and was last scheduled.
        self.switched, self.scheduled = {}, {}
        self.note_scheduling()
        started = time.monotonic()
        with futures.ThreadPoolExecutor(TENANTS + 3) as pool:
            others = [pool.submit(f) for f in (self.observe, self.repair, self.tick)]
            try:
                for tenant in [pool.submit(self.rebuild) for _ in range(TENANTS)]:
                    tenant.result()
            finally:
                self.done.set()
            for other in others:
                other.result()
        type(self).report = (
            f"{len(self.failures)} failed, "
            f"{sum(self.a_node_was_free(*span) for span in self.failures)} with a node "
            f"free; available to schedulable {spread(self.to_offer)}; maintenance to "
            f"reserved {spread(self.to_reserve)}; {time.monotonic() - started:.0f} s; "
            f"faults {dict(self.faults)}"
        )

    def note_scheduling(self):
        """A node can be offered and taken between two samples."""
        claim = SchedulerReportClient.claim_resources

        def claim_and_note(client, context, server, request, *args, **kwargs):
            if won := claim(client, context, server, request, *args, **kwargs):
                now = time.monotonic()
                self.scheduled |= dict.fromkeys(request["allocations"], now)
            return won

        self.patch(SchedulerReportClient, "claim_resources", claim_and_note)

    def a_node_was_free(self, start, end):
        """Whether one node was free in Ironic from a build's request to its failure."""
        before = [nodes for when, nodes in self.free if when <= start][-1]
        during = [nodes for when, nodes in self.free if start < when <= end]
        return bool(before.intersection(*during))

    def rebuild(self):
        while next(self.tickets) < self.builds:
            # A tenant asks when there is enough hardware for all who may be asking.
            while len(self.free[-1][1]) < TENANTS:
                time.sleep(SAMPLE)
            started = time.monotonic()
            server = self.create()
            # Nova's API shares this process, so ask it seldom.
            while server.get("status", "BUILD") == "BUILD":
                time.sleep(1.5)
                server = self.show(server)
            if server["status"] != "ACTIVE":
                self.failures.append((started, time.monotonic()))
                self.faults[server["fault"]["message"][:30]] += 1
            self.api.delete_server(server["id"])

    def tick(self):
        while not self.done.wait(PERIODIC):
            self.periodic()

    def repair(self):
        chance = random.Random(0)
        while not self.done.is_set():
            # Maintenance in mid-deploy is a different fault, for either driver.
            free = sorted(self.free[-1][1])
            chosen = chance.sample(free, min(3, len(free)))
            chosen = [node for node in chosen if self.maintain(node, True)]
            self.done.wait(MAINTENANCE)
            for node in chosen:
                while not self.maintain(node, False):
                    time.sleep(SAMPLE)

    def maintain(self, node, on):
        self.switched[node] = time.monotonic()
        try:
            self.ironic.maintain(node, on)
        except requests.HTTPError as error:
            if error.response.status_code != 409:
                raise
            return False
        return True

    def changed_at(self, node):
        """The earliest that it can have reached its state, on the monotonic clock."""
        stamp = datetime.datetime.fromisoformat(node["provision_updated_at"])
        age = time.time() - stamp.timestamp()
        return max(time.monotonic() - age, self.switched.get(node["uuid"], 0))

    def observe(self):
        freed, broken, was_maintained = {}, {}, set()
        asked = time.monotonic()
        while not self.done.wait(SAMPLE):
            last_asked, asked = asked, time.monotonic()
            nodes = self.ironic.call("GET", LISTING)["nodes"]
            now = time.monotonic()
            maintained = {node["uuid"] for node in nodes if node["maintenance"]}
            free = {
                node["uuid"]
                for node in nodes
                if node["provision_state"] == "available" and not node["instance_uuid"]
            } - maintained
            changed = {n["uuid"]: max(last_asked, self.changed_at(n)) for n in nodes}
            freed |= {node: changed[node] for node in free - self.free[-1][1]}
            broken |= {node: changed[node] for node in maintained - was_maintained}
            self.free.append((now, free))
            was_maintained = maintained
            offered = self.offered()
            now = time.monotonic()
            for node, since in list(freed.items()):
                if self.scheduled.get(node, 0) > since:
                    self.to_offer.append(self.scheduled[node] - freed.pop(node))
                elif node in maintained:
                    del freed[node]
                elif node in offered or node not in free:
                    self.to_offer.append(now - freed.pop(node))
            # One still on offer when its maintenance ends counts for that long.
            for node in [n for n in broken if n not in offered or n not in maintained]:
                self.to_reserve.append(now - broken.pop(node))


def spread(seconds):
    if not seconds:
        return "never seen"
    return f"median {statistics.median(seconds):.1f} s, worst {max(seconds):.1f} s"
