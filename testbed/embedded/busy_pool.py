"""Six hosts on one pool, used by eight threads at once, with placement on MariaDB."""

import collections
from concurrent import futures
import functools
import itertools
import random

import fixtures

from nova_pcicare.pools.hooks import report_client
from testbed.embedded import cloud, mariadb, pools

HOSTS = [f"host{number}" for number in range(1, 7)]
THREADS = 8
POOL_GB = 300
#: After this many operations the threads rest, and the books are checked.
ROUND = 200
_SIZES = (1, 2, 3)
_LARGEST = 6
_SERVERS_OF_A_THREAD = 3


def at_once(*tasks):
    with futures.ThreadPoolExecutor(len(tasks)) as threads:
        return [running.result() for running in [*map(threads.submit, tasks)]]


class BusyCloud(pools.PoolCloud):
    # The short soak needs over a minute of CPU, and in CI it yields to the lab.
    TIMEOUT_SCALING_FACTOR = 3
    LONGEST_PAUSE = 1

    def setUp(self):
        if not mariadb.SERVER:
            self.skipTest("Install mariadb-server-core.")
        self.useFixture(
            fixtures.MonkeyPatch(
                "placement.tests.fixtures.Database", mariadb.PlacementDatabase
            )
        )
        super().setUp()
        self.flags(group="quota", instances=-1, cores=-1)
        self.flags(group="notifications", notification_format="unversioned")
        self.counts = collections.Counter()

    def wait_until(self, condition, what, patience=cloud.PATIENCE):
        return super().wait_until(condition, what, patience * THREADS)

    def soak(self, operations, seed):
        self.storage_gb = POOL_GB
        self.add_hosts(*HOSTS)
        self.pool_of(*HOSTS, size=POOL_GB)
        for size in range(1, _LARGEST + 1):
            self.sized(size)
        self._count_conflicts()
        users = [User(self, random.Random(f"{seed}/{n}")) for n in range(THREADS)]
        for done in range(0, operations, ROUND):
            turns = iter(range(min(ROUND, operations - done)))
            at_once(*(functools.partial(user.work, turns) for user in users))
            servers = [server for user in users for server in user.servers]
            self._check_books(servers)
            self._rush(servers)
            yield done + min(ROUND, operations - done)

    def _count_conflicts(self):
        lost_a_race = report_client._LOST_A_RACE.predicate

        def counting(response):
            lost = lost_a_race(response)
            if lost:
                self.counts[f"resent after {response.status_code}"] += 1
            return lost

        self.useFixture(
            fixtures.MockPatchObject(report_client._LOST_A_RACE, "predicate", counting)
        )

    def _check_books(self, servers):
        """Each server holds its own host and its disk, and nothing else holds any."""
        expected = collections.defaultdict(dict)
        for server in map(self.show, servers):
            self.assertEqual("ACTIVE", server["status"], server.get("fault"))
            host = expected[server["OS-EXT-SRV-ATTR:host"]]
            host[server["id"]] = {"VCPU": 1, "MEMORY_MB": 128}
            expected["pool"][server["id"]] = {"DISK_GB": server["flavor"]["disk"]}

        def found():
            held = {name: self.consumers(name) for name in self.uuids}
            return {name: held[name] for name in held if held[name]}

        self.wait_until(lambda: found() == expected, lambda: f"{expected}: {found()}")

    def _rush(self, servers):
        """Eight boots on two hosts want the rest of the pool, which holds three."""
        flavor = self.sized((POOL_GB - self.total_usage()) // 3)
        hosts = itertools.islice(itertools.cycle(HOSTS[:2]), THREADS)
        boot = functools.partial(self.launch, flavor=flavor, expect=None)
        booted = at_once(*(functools.partial(boot, host=host) for host in hosts))
        built = [server for server in booted if server["status"] == "ACTIVE"]
        self.assertIn(len(built), (1, 2, 3))
        self._check_books(servers + built)
        self.counts["rushes"] += 1
        self.counts["built in rushes"] += len(built)
        for server in booted:
            if server not in built:
                self.assertIn("No valid host", server["fault"]["message"])
            self.delete(server)
        self._check_books(servers)


class User:
    """One thread and its servers. The pool has room, so nothing may be refused."""

    def __init__(self, cloud, chance):
        self.cloud = cloud
        self.chance = chance
        self.servers = []

    def work(self, turns):
        steps = [self.delete, self.resize, self.migrate, self.live_migrate, self.shelve]
        for _ in turns:
            if self.chance.randrange(_SERVERS_OF_A_THREAD) >= len(self.servers):
                step, server = self.boot, None
            else:
                step = self.chance.choice(steps)
                server = self.cloud.show(self.chance.choice(self.servers))
            step(server)
            self.cloud.counts[step.__name__] += 1

    def boot(self, _):
        host = self.chance.choice([*HOSTS, None])
        self.servers.append(self.cloud.launch(self.chance.choice(_SIZES), host))

    def delete(self, server):
        self.servers = [kept for kept in self.servers if kept["id"] != server["id"]]
        self.cloud.delete(server)

    def resize(self, server):
        if server["flavor"]["disk"] == _LARGEST:
            return self.migrate(server)
        self.cloud.resize(server, self.cloud.sized(server["flavor"]["disk"] + 1))
        self._confirm_or_revert(server)

    def migrate(self, server):
        self.cloud.migrate(server, self._elsewhere(server))
        self._confirm_or_revert(server)

    def live_migrate(self, server):
        host = self._elsewhere(server)
        moved = self.cloud.live_migrate(server, host)
        self.cloud.assertEqual(host, moved["OS-EXT-SRV-ATTR:host"])

    def shelve(self, server):
        self.cloud.act(server, "shelve", expect="SHELVED_OFFLOADED")
        self.cloud.act(server, "unshelve", None, "ACTIVE")

    def _confirm_or_revert(self, server):
        action = self.chance.choice(["confirmResize", "revertResize"])
        self.cloud.act(server, action, expect="ACTIVE")

    def _elsewhere(self, server):
        here = server["OS-EXT-SRV-ATTR:host"]
        return self.chance.choice([host for host in HOSTS if host != here])
