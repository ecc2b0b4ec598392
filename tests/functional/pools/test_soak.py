"""Random operations on three pooled hosts and a local one."""

import collections
import os
import random
from unittest import mock

from testbed.embedded import faults, pools

POOLED = ("host1", "host2", "host3")
HOSTS = (*POOLED, "local")
SIZES = (1, 2, 3, 5)
MOST_SERVERS = 6


class PoolSoak(pools.PoolCloud):
    def test_usage_equals_the_sum_of_the_servers_disks(self):
        self.random = random.Random(int(os.environ.get("POOL_SOAK_SEED", "1")))
        self.add_hosts(*POOLED)
        self.add_hosts("local", mount="own")
        self.create_pool(f"--host={','.join(POOLED)}", on="host1")
        self.refresh(*POOLED)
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

    def step_shrink_move_and_grow(self, server):
        members = [host for host in POOLED if self.settings.get(host) != "none"]
        source = self.host_of(server)
        if source not in members or len(members) < 2:
            return
        allocated = self.expected()["pool"]
        self.storage_gb = self.random.randint(1, max(allocated - 1, 1))
        self.periodic(source)
        self.delete(self.launch(1, source, expect="ERROR"))

        target = self.random.choice([host for host in members if host != source])
        moves = [self.step_live_migrate, self.step_evacuate, self.migrate_and_confirm]
        with mock.patch.object(self, "elsewhere", return_value=target):
            self.random.choice(moves)(server)

        self.assertEqual(target, self.host_of(server))
        self.assert_usage(**self.expected())
        self.storage_gb = self.random.randint(78, 200)
        self.periodic(target)
        self.assertEqual(self.storage_gb, self.inventory_of("pool")["total"])

    def migrate_and_confirm(self, server):
        self.migrate(server, self.elsewhere(server))
        self.act(server, "confirmResize", expect="ACTIVE")

    def step_join_or_leave(self, server):
        host = self.random.choice(POOLED)
        self.settings[host] = "auto" if self.settings.get(host) == "none" else "none"
        self.refresh(host)
