"""Writes to a pool that overlap. All of its hosts share one generation."""

import functools
from unittest import mock

from placement.objects import allocation

from testbed.embedded import busy_pool, cloud

READS_USAGE = "_provider_usage_summary"
if not hasattr(allocation, READS_USAGE):
    READS_USAGE = "_check_capacity_exceeded"


class Overlapping(busy_pool.BusyCloud):
    def overtaken(self, rival):
        """Run a rival once, just after a write's transaction has read the usage."""
        read, rivals = getattr(allocation, READS_USAGE), [rival]

        def read_and_be_overtaken(*args):
            result = read(*args)
            if rivals:
                busy_pool.at_once(rivals.pop())
            return result

        self.addCleanup(lambda: self.assertEqual([], rivals))
        return mock.patch.object(allocation, READS_USAGE, read_and_be_overtaken)

    def confirm_while_the_pool_changes(self):
        self.add_hosts("host1", "host2")
        self.pool_of("host1", "host2")
        server = self.launch(10)
        self.migrate(server)
        grow = functools.partial(self.resize_pool, "pool", 80)

        def ended():
            return self.total_usage() == 10 or self.show(server)["status"] == "ERROR"

        with self.overtaken(grow):
            self.api.post_server_action(server["id"], {"confirmResize": None})
            self.wait_until(ended, "the confirm to end")
        return self.rested(server)["status"]

    def boot_twice_at_once_on_one_host(self):
        if READS_USAGE != "_provider_usage_summary":
            self.skipTest("This placement writes first, so the rival would wait on it.")
        self.add_hosts("host1")
        self.pool_of("host1")
        boot = functools.partial(self.launch, flavor=self.sized(50), expect=None)
        with self.overtaken(boot):
            boot()
        return self.total_usage()


class WithPlugin(Overlapping):
    def test_a_confirm_survives_a_conflict(self):
        self.assertEqual("ACTIVE", self.confirm_while_the_pool_changes())

    def test_two_claims_on_one_host_do_not_oversell_the_pool(self):
        self.assertEqual(50, self.boot_twice_at_once_on_one_host())

    def test_a_short_soak(self):
        self.assertEqual([24], list(self.soak(24, seed=1)))


class Stock(Overlapping):
    """The same faults, on hosts whose stock driver finds no disk of its own."""

    DRIVER = cloud.STOCK
    HOOKS = False

    def add_hosts(self, *names):
        disk = {"total": 0, "used": 0, "free": 0}
        self.stub_out(
            "nova.virt.libvirt.LibvirtDriver._get_local_gb_info", lambda *_: disk
        )
        super().add_hosts(*names)

    def test_a_conflict_puts_the_server_into_error(self):
        self.assertEqual("ERROR", self.confirm_while_the_pool_changes())

    def test_two_claims_on_one_host_oversell_the_pool(self):
        self.assertEqual(100, self.boot_twice_at_once_on_one_host())
