"""Joining and leaving a pool, while servers run and things go wrong."""

import itertools
import os

from testbed.embedded import cloud, faults, pools


class Killed(BaseException):
    """No handler of nova's or ours sees this, as none sees kill -9."""


class JoiningAndLeaving(pools.PoolCloud):
    def killed_after(self, writes):
        def kill(verb, path):
            if verb != "GET" and next(counted) == writes:
                raise Killed

        counted = itertools.count()
        try:
            with faults.placement_requests(kill):
                self.refresh("host1")
        except Killed:
            return True
        return False

    def test_running_and_moving_servers_are_never_unallocated(self):
        self.add_hosts("host1", "host2")
        resting, moving = self.launch(10, "host1"), self.launch(20, "host1")
        self.migrate(moving, "host2")
        self.add_pool("pool", 78, "host1", "host2")
        totals = set()

        with faults.placement_requests(lambda *_: totals.add(self.total_usage())):
            self.refresh("host1")
            self.assert_usage(pool=30, host2=20)
            self.refresh("host2")
            self.assert_usage(pool=50)
            self.settings["host1"] = " None "
            self.periodic("host1")
            self.assert_usage(host1=30, pool=20)
            self.unshare("pool", "host2")
            self.periodic("host2")
            self.assert_usage(host1=30, host2=20)
            del self.settings["host1"]
            self.refresh("host1")
        self.assertEqual({50}, totals)

        self.act(moving, "revertResize", expect="ACTIVE")
        self.assert_usage(pool=30)
        self.assertEqual({"pool": 10}, self.disks(resting))
        self.assertEqual([None, pools.HOST_GB], list(map(self.own_disk, self.computes)))

    def test_a_crash_at_any_write_resumes(self):
        self.add_hosts("host1")
        self.launch(10)
        self.add_pool("pool", 78, "host1")

        for writes in itertools.count(1):
            crashes = 0
            for setting, home in (("auto", "pool"), ("none", "host1")):
                self.settings["host1"] = setting
                crashes += self.killed_after(writes)
                self.assertEqual(10, self.total_usage())
                self.restart("host1")
                self.assert_usage(**{home: 10})
                self.assertEqual(home == "pool", self.own_disk("host1") is None)
            if not crashes:
                break
        self.assertGreater(writes, 2)

    def test_a_host_that_died_at_any_write_can_be_evacuated(self):
        self.add_hosts("host1", "host2")
        self.pool_of("host2")
        self.share("pool", "host1")

        for writes in itertools.count(1):
            self.settings["host1"] = "none"
            self.refresh("host1")
            # The pool has no room for a second copy.
            server = self.launch(40, "host1")
            self.settings["host1"] = "auto"
            crashed = self.killed_after(writes - 1)
            self.take_down("host1")
            if writes % 2:
                self.evacuate(server)
            else:
                self.force(server, "evacuate", "host2")
            self.assertEqual("host2", self.host_of(server))
            self.start("host1")
            self.assert_usage(pool=40)
            self.delete(server)
            if not crashed:
                break
        self.assertGreater(writes, 3)

    def test_a_boot_that_lands_during_the_conversion_is_taken_along(self):
        self.add_hosts("host1")
        self.launch(10)
        self.add_pool("pool", 78, "host1")
        late = []

        def boot(verb, path):
            if (verb, path) == ("POST", "/allocations") and not late:
                late.append(self.launch(5))

        with faults.placement_requests(boot):
            self.refresh("host1")
        self.assert_usage(pool=15)
        self.assertIsNone(self.own_disk("host1"))

    def test_sighup_finds_a_new_pool_at_once(self):
        self.add_hosts("host1")
        self.launch(10)
        self.add_pool("pool", 78, "host1")
        self.computes["host1"].manager.reset()
        self.wait_until(lambda: not self.own_disk("host1"), "the host to join")
        self.assert_usage(pool=10)

    def test_a_pooled_host_can_start_tracking_devices_that_are_in_use(self):
        """That is a reshape, for which nova would write the pool's inventory too."""
        self.offer(self.spec)
        self.flags(group="pci", report_in_placement=False)
        self.flags(group="filter_scheduler", pci_in_placement=False)
        self.add_hosts("host1", drives=1)
        self.pool_of("host1")
        (drive,) = self.drives_of(self.launch(flavor=self.flavor(drives=1)))

        self.flags(group="pci", report_in_placement=True)
        with faults.placement_requests() as seen:
            self.restart("host1")
        self.assertIn(("POST", "/reshaper"), seen)
        self.assertEqual((1, 78), (self.used(drive), self.own_disk("pool")))
        self.assert_usage(pool=1)

    def test_stock_and_converted_hosts_share_one_pool(self):
        self.add_hosts("host1")
        self.add_hosts("old", driver=cloud.STOCK)
        self.pool_of("host1", "old")
        server = self.launch(10, "host1")

        self.live_migrate(server, "old")
        self.wait_until(lambda: self.total_usage() == 10, "one disk")
        self.migrate(server, "host1")
        self.act(server, "confirmResize", expect="ACTIVE")
        self.assert_usage(pool=10)
        self.launch(5, "old")
        self.restart("old")
        self.assert_usage(pool=15)
        self.assertIsNone(self.own_disk("old"))


class StayingAsItWas(pools.PoolCloud):
    def assert_stays(self, why, **usage):
        self.refresh("host1")
        self.assertIn(why, self.problems("host1"))
        self.assert_usage(**usage)

    def test_a_host_that_cannot_join_says_why_and_goes_on(self):
        self.add_hosts("host1")
        self.launch(10)
        self.add_pool("pool", 9, "host1")
        self.assert_stays("is too small", host1=10)
        self.resize_pool("pool", 78, max_unit=5)
        self.assert_stays("does not allow a disk of 10 GB", host1=10)
        self.resize_pool("pool", 78)
        self.flags(group="pcicare", observe_only=True)
        self.assert_stays("observe_only is set", host1=10)
        self.flags(group="pcicare", observe_only=False)
        with faults.placement_answers(None, "POST", "^/allocations"):
            self.assert_stays("Placement cannot be reached", host1=10)
        self.add_pool("second", 78, "host1")
        self.assert_stays("It shares 2 pools", host1=10)
        self.settings["host1"] = "third"
        self.assert_stays("shares no pool of that name", host1=10)
        self.assertEqual(pools.HOST_GB, self.own_disk("host1"))

        self.settings["host1"] = " Second"
        self.periodic("host1")
        self.assert_usage(second=10)
        self.assertEqual("", self.problems("host1"))
        self.settings["host1"] = self.uuids["pool"].upper()
        self.periodic("host1")
        self.assert_usage(pool=10)

    def test_a_pooled_host_stays_pooled_through_trouble(self):
        self.add_hosts("host1")
        self.pool_of("host1", size=500)
        servers = [self.launch(100), self.launch(100)]

        with faults.placement_answers(503, "GET", "aggregates|member_of"):
            self.refresh("host1")
        self.refresh("host1")
        self.assertIsNone(self.own_disk("host1"))
        self.settings["host1"] = "none"
        self.assert_stays("Some of its disks stay on the pool", pool=200)
        self.delete(servers.pop())
        self.periodic("host1")
        self.assert_usage(host1=100)

    def test_a_host_on_other_storage_is_kept_out(self):
        self.add_hosts("host1", mount="local")
        self.add_hosts("host2")
        self.launch(10, "host1")
        made = self.pool_command("create", "pool", "--host=host1,host2", on="host2")
        self.uuids["pool"] = made["uuid"]
        self.assert_stays("made for other storage", host1=10)
        self.assertEqual([], os.listdir(self.mounts["host1"]))
