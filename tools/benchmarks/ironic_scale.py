"""What watching a large shard costs Ironic, and how soon a change is published."""

import collections
from concurrent import futures
import contextlib
import statistics
import threading
import time
import tracemalloc
from unittest import mock

import nova.conf

from nova_pcicare.ironic import poller
from testbed.embedded.ironic import cloud, service

#: Nova's default time between periodic tasks.
WINDOW = 60
BURST = 20


def interleaved(names, rounds):
    """Each round reverses the last, so that a drift in load favours none."""
    for index in range(rounds):
        yield from reversed(names) if index % 2 else names


class Scale(cloud.Cloud):
    size = 1000
    rounds = 3

    def measure(self):
        nova.conf.CONF.clear_override("ironic_watch_interval", "pcicare")
        self.flags(group="ironic", shard="a")
        self.spare = self.ironic.enrol(self.size, shard="a")
        # Registering the nodes is the slow part, so the drivers share one cloud.
        self.flags(compute_driver=cloud.STOCK)
        self.start()
        self.stock = self.driver
        self.compute.stop()
        self.flags(compute_driver=cloud.PLUGIN)
        self.start()
        time.sleep(poller.IDLE_AFTER)
        lines = [*self.idle_cost(), self.memory(), *self.delays()]
        type(self).report = "\n".join(f"  {line}" for line in lines)

    def paused(self):
        return mock.patch.object(self.driver.pcicare.poller, "poll")

    def idle_cost(self):
        drivers = {"no nova": None, "stock": self.stock, "ours": self.driver}
        spent, requests = collections.defaultdict(list), {}
        for name in interleaved(drivers, self.rounds):
            with contextlib.nullcontext() if name == "ours" else self.paused():
                self.wire.seen.clear()
                ends, before = time.monotonic() + WINDOW, self.ironic.cpu_seconds()
                if drivers[name]:
                    # All that an idle periodic task asks of Ironic: see delays().
                    drivers[name].get_available_nodes()
                time.sleep(max(ends - time.monotonic(), 0))
                spent[name].append(self.ironic.cpu_seconds() - before)
                requests[name] = len(self.wire.seen)
        for name, seconds in spent.items():
            each = ", ".join(f"{s:.2f}" for s in seconds)
            yield f"{name:7} {requests[name]} requests and {each} s of Ironic's CPU"
        alone, stock, ours = (statistics.mean(spent[name]) for name in drivers)
        yield (
            f"ours over stock in {WINDOW} s: {ours / stock:.2f} times, or "
            f"{(ours - alone) / (stock - alone):.2f} without Ironic's own work"
        )

    def memory(self):
        poll = self.driver.pcicare.poller.poll
        with self.paused():
            tracemalloc.start()
            poll()
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            started = time.process_time()
            poll()
            spent = time.process_time() - started
        return f"an idle poll in nova: {spent * 1000:.0f} ms of CPU, {peak >> 10} KiB"

    def delays(self):
        """The worst case: each change just misses a poll, at the idle pace."""
        self.patch(poller, "IDLE_AFTER", 0)
        with self.paused():
            self.wire.seen.clear()
            self.periodic()
        yield f"a whole periodic task: {len(self.wire.seen)} requests to Ironic"
        seconds = collections.defaultdict(list)
        for _ in range(self.rounds):
            for name, delay in self.changes():
                seconds[name].append(delay)
        with futures.ThreadPoolExecutor(1) as pool:
            periodic = pool.submit(self.periodic)
            while not periodic.done():
                name = "maintenance during a periodic task"
                seconds[name].append(self.delay(self.ironic.maintain, self.spare.pop()))
            periodic.result()
        for name, found in seconds.items():
            yield f"{name}: worst of {len(found)}, {max(found):.1f} s"

    def changes(self):
        ironic, node = self.ironic, self.spare.pop()
        yield "maintenance", self.delay(ironic.maintain, node)
        yield (
            "maintenance ends",
            self.delay(lambda n: ironic.maintain(n, False), node, offered="METAL"),
        )
        yield (
            "new resource class",
            self.delay(
                lambda n: ironic.set(n, resource_class="gpu"), node, offered="GPU"
            ),
        )
        yield (
            "leaves the shard",
            self.delay(lambda n: ironic.set(n, shard="b"), self.spare.pop()),
        )
        yield (
            "deleted",
            self.delay(lambda n: ironic.call("DELETE", f"nodes/{n}"), self.spare.pop()),
        )
        burst = [self.spare.pop() for _ in range(BURST)]
        yield f"maintenance of {BURST} together", self.delay(ironic.maintain, *burst)

    def delay(self, change, *nodes, offered=None):
        """Seconds from the first change until placement shows them all."""
        polled, poll = threading.Event(), self.driver.pcicare.poller.poll
        with mock.patch.object(
            self.driver.pcicare.poller,
            "poll",
            lambda *args: (poll(*args), polled.set()),
        ):
            self.assertTrue(polled.wait(service.PATIENCE))
        started = time.monotonic()
        for node in nodes:
            change(node)
        wanted = [f"CUSTOM_{offered}"] if offered else []
        for node in nodes:
            while self.classes_on_offer(node) != wanted:
                self.assertLess(time.monotonic() - started, service.PATIENCE)
                time.sleep(0.1)
        return time.monotonic() - started

    def classes_on_offer(self, node):
        held = self._get_provider_inventory(node)
        return [name for name, each in held.items() if not each["reserved"]]
