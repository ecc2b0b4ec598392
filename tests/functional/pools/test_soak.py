"""Random operations on three pooled hosts and a local one."""

import collections
import os
import random

from testbed.embedded import faults, pools

POOLED = ("host1", "host2", "host3")
HOSTS = (*POOLED, "local")
SIZES = (1, 2, 3, 5)
MOST_SERVERS = 6


class PoolSoak(pools.PoolCloud):
    def test_usage_equals_the_sum_of_the_servers_disks(self):
        self.random = random.Random(int(os.environ.get("POOL_SOAK_SEED", "1")))
        self.add_hosts(*HOSTS)
        self.pool_of(*POOLED)
        self.servers = []
        steps = [getattr(self, name) for name in dir(self) if name.startswith("step_")]

        for _ in range(int(os.environ.get("POOL_SOAK_STEPS", "20"))):
            if self.random.randrange(MOST_SERVERS) >= len(self.servers):
                self.servers.append(self.launch(self.size(), self.random.choice(HOSTS)))
            else:
                self.random.choice(steps)(self.random.choice(self.servers))
            # With no periodic task first, whose healing would hide a wrong count.
            self.assert_usage(**self.expected())

    def expected(self):
        sums = collections.Counter()
        for server in map(self.show, self.servers):
            host = server["OS-EXT-SRV-ATTR:host"]
            pooled = host in POOLED and self.settings.get(host) != "none"
            sums["pool" if pooled else host] += server["flavor"]["disk"]
        return sums

    def size(self):
        return self.random.choice(SIZES)

    def elsewhere(self, server):
        return self.random.choice([h for h in HOSTS if h != self.host_of(server)])

    def finish_resize(self, server):
        action = self.random.choice(["confirmResize", "revertResize"])
        self.act(server, action, expect="ACTIVE")

    def step_delete(self, server):
        self.servers.remove(server)
        self.delete(server)

    def step_local_delete(self, server):
        host = self.host_of(server)
        self.take_down(host)
        self.step_delete(server)
        self.start(host)

    def step_resize(self, server):
        larger = self.sized(self.show(server)["flavor"]["disk"] + 1)
        with faults.preferring(self.random.choice(HOSTS)):
            self.resize(server, larger)
        self.finish_resize(server)

    def step_migrate(self, server):
        self.migrate(server, self.elsewhere(server))
        if self.random.random() < 0.5:
            self.step_join_or_leave(server)
        self.finish_resize(server)

    def step_live_migrate(self, server):
        self.live_migrate(server, self.elsewhere(server))

    def step_evacuate(self, server):
        source = self.host_of(server)
        self.take_down(source)
        self.evacuate(server, self.elsewhere(server))
        self.start(source)

    def step_shelve(self, server):
        self.act(server, "shelve", expect="SHELVED_OFFLOADED")
        self.act(server, "unshelve", {"host": self.random.choice(HOSTS)}, "ACTIVE")

    def step_join_or_leave(self, server):
        host = self.random.choice(POOLED)
        self.settings[host] = "auto" if self.settings.get(host) == "none" else "none"
        self.refresh(host)
