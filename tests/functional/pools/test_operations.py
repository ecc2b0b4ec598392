"""Every operation counts a server's disk once, on the right provider."""

from unittest import mock

from nova import exception
from nova.compute import manager
from nova.tests.functional.api import client

from nova_pcicare.boundary import patching
from nova_pcicare.services import controller
from testbed.embedded import cloud, faults, pools
from testbed.simulator.ceph import Pool


class Boots(pools.PoolCloud):
    def test_hosts_on_a_pool_of_78_gb_sell_it_once(self):
        self.add_hosts("host1", "host2")
        self.pool_of("host1", "host2")
        self.assertEqual([None, None], [self.own_disk("host1"), self.own_disk("host2")])

        first = self.launch(40)
        self.launch(40, expect="ERROR")
        self.launch(38, "host2")
        self.launch(1, "host1", expect="ERROR")
        self.assert_usage(pool=78)
        self.delete(first)
        self.assert_usage(pool=38)

    def test_every_kind_of_boot(self):
        self.add_hosts("host1", drives=1)
        self.add_hosts("host2", "local")
        self.pool_of("host1", "host2")
        self.add_zone("host2", "local")

        # The zone's local host must not hide its pooled one, nor the reverse.
        for host, provider in (("host2", "pool"), ("local", "local")):
            with faults.preferring(host):
                server = self.launch(2, availability_zone="zone")
            self.assertEqual(host, self.host_of(server))
            self.assertEqual({provider: 2}, self.disks(server))
        self.disable("local")
        forced = self.launch(3, availability_zone="zone:host2")
        extras = self.sized(5, ephemeral=2, swap=1500)
        with_extras = self.launch(flavor=extras)
        from_volume = self.launch_from_volume(extras)
        with_drive = self.launch(host="host1", flavor=self.flavor(drives=1))
        self.periodic("host1")
        self.periodic("host2")

        self.assertEqual(1, len(self.drives_of(with_drive)))
        self.assertEqual(
            [{"pool": size} for size in (3, 9, 4, 1)],
            list(map(self.disks, (forced, with_extras, from_volume, with_drive))),
        )
        with faults.spawn_fails("host1"), faults.preferring("host1"):
            self.assertEqual("host2", self.host_of(self.launch(10)))
        self.assert_usage(pool=29, local=2)

    def test_a_host_that_shares_no_pool_only_looks_for_one(self):
        self.add_hosts("host1", driver=cloud.STOCK)
        self.add_zone("host1")
        self.add_pool("elsewhere", 78)

        def requests():
            self.refresh("host1")
            with faults.placement_requests() as seen:
                servers = [
                    self.launch(1, "host1"),
                    self.launch(1, availability_zone="zone"),
                ]
                self.periodic()
            self.assert_usage(host1=2)
            for server in servers:
                self.delete(server)
            self.assert_usage()
            return len(seen)

        patching.restore_classes()
        stock = requests()
        controller.install()
        self.restart("host1")
        # Its aggregates, and the pools in them, once in the periodic task.
        self.assertEqual(stock + 2, requests())


def disks_when_shown_at_rest(case, server, event):
    """Nova sends this event when users can move the server again."""
    seen, notify = [], manager.ComputeManager._notify_about_instance_usage

    def look(self, context, instance, suffix, *args, **kwargs):
        if suffix == event:
            seen.append(case.disks(server))
        notify(self, context, instance, suffix, *args, **kwargs)

    case.patch(manager.ComputeManager, "_notify_about_instance_usage", look)
    return seen


class Moves(pools.PoolCloud):
    def test_a_server_has_its_disk_before_it_can_be_moved_again(self):
        self.add_hosts("host1", "host2")
        self.pool_of("host1", "host2")
        server = self.launch(50, "host1")
        seen = disks_when_shown_at_rest(self, server, "live_migration._post.end")

        self.live_migrate(server, "host2")

        self.assertEqual([{"pool": 50}], seen)

    def test_resize_migrate_shelve_and_local_delete(self):
        self.add_hosts("host1", "host2")
        self.pool_of("host1", "host2")
        server = self.launch(10, "host1")

        self.migrate(server, "host2")
        self.assert_usage(pool=20)
        self.act(server, "revertResize", expect="ACTIVE")
        self.assert_usage(pool=10)
        with faults.preferring("host2"):
            self.resize(server, self.sized(20))
        self.act(server, "confirmResize", expect="ACTIVE")
        self.assert_usage(pool=20)
        self.disable("host1")
        self.resize(server, self.sized(30))
        self.act(server, "confirmResize", expect="ACTIVE")
        self.assertEqual("host2", self.host_of(server))
        self.assert_usage(pool=30)

        self.act(server, "shelve", expect="SHELVED_OFFLOADED")
        self.assert_usage()
        self.act(server, "unshelve", {"host": "host2"}, "ACTIVE")
        self.assertEqual({"pool": 30}, self.disks(server))
        self.take_down("host2")
        self.delete(server)
        self.assert_usage()

    def test_live_migration_and_evacuation_in_a_full_pool(self):
        self.add_hosts("host1", "host2", "host3")
        self.pool_of("host1", "host2", "host3")
        server = self.launch(78, "host1")
        usages = []

        def watch(verb, path):
            if verb != "GET":
                usages.append(self.usage())

        with faults.placement_requests(watch):
            self.live_migrate(server, "host2")
            self.wait_until(lambda: self.disks(server), "the hand-over")

            with faults.live_migration_fails():
                self.live_migrate(server, expect=None)
            self.wait_until(lambda: self.disks(server), "the rollback")
            self.assertEqual("host2", self.host_of(server))
            self._reset_state(server)

            self.take_down("host2")
            self.evacuate(server, "host3")
            self.start("host2")
            self.take_down("host3")
            self.evacuate(server)
        self.assertEqual([{"pool": 78}] * len(usages), usages)
        self.assertEqual({"pool": 78}, self.disks(server))

    def test_a_file_is_counted_once_if_twice_would_trap_its_server(self):
        self.add_hosts("host1", "host2")
        self.pool_of("host1", "host2")
        server = self.launch(78, "host1")
        for action in ("revertResize", "confirmResize"):
            self.migrate(server, "host2")
            self.assert_usage(pool=78)
            self.act(server, action, expect="ACTIVE")
            self.wait_until(lambda: self.disks(server) == {"pool": 78}, "its disk")

    def test_a_conductor_that_cannot_read_the_pool_says_so(self):
        self.add_hosts("host1", "host2")
        self.pool_of("host1", "host2")
        server = self.launch(10, "host1")
        with faults.placement_answers(503, "GET", "/traits$", times=1):
            self.live_migrate(server, "host2")
        self.assertIn("as if its disk were on no pool", self.stdlog.logger.output)

    def _reset_state(self, server):
        self.act(server, "os-resetState", {"state": "active"}, "ACTIVE")

    def test_moves_between_two_pools_and_a_local_host(self):
        self.add_hosts("host1", "local")
        self.add_hosts("host2", mount="other")
        self.pool_of("host1")
        self.pool_of("host2", name="other")
        server = self.launch(10, "host1")
        tour = (("host2", "other"), ("local", "local"), ("host1", "pool"))

        for host, provider in tour:
            self.live_migrate(server, host)
            self.assert_usage(**{provider: 10})
        for host, provider in tour:
            self.migrate(server, host)
            self.act(server, "confirmResize", expect="ACTIVE")
            self.assert_usage(**{provider: 10})
        for host, provider in tour:
            source = self.host_of(server)
            self.take_down(source)
            self.evacuate(server, host)
            self.assert_usage(**{provider: 10})
            self.start(source)
            self.assertEqual({provider: 10}, self.disks(server))

    def test_failed_moves_leave_the_disk_where_it_was(self):
        self.add_hosts("host1", "host2", "local")
        self.pool_of("host1", "host2")
        pooled, local = self.launch(10, "host1"), self.launch(5, "local")

        # The conductor gives up the first host, and with it the claim on the pool.
        driver = self.computes["host1"].driver
        refusal = exception.MigrationPreCheckError(reason="injected")
        with (
            mock.patch.object(
                driver, "check_can_live_migrate_destination", side_effect=refusal
            ),
            faults.preferring("host1"),
        ):
            self.live_migrate(local)
        self.assertEqual("host2", self.host_of(local))
        self.assert_usage(pool=15)
        self.live_migrate(local, "local")
        self.assert_usage(pool=10, local=5)

        self.take_down("local")
        with faults.spawn_fails():
            self.evacuate(local, "host2", expect="ERROR")
        self.assert_usage(pool=10, local=5)
        self.assertEqual(["host1", "local"], list(map(self.host_of, (pooled, local))))


class ForcedMoves(pools.PoolCloud):
    def test_within_a_full_pool_and_between_pools_and_a_local_host(self):
        self.add_hosts("host1", "host2", "local")
        self.add_hosts("host3", mount="other")
        self.pool_of("host1", "host2")
        self.pool_of("host3", name="other")
        server = self.launch(78, "host2")
        tour = {"host1": "pool", "host3": "other", "local": "local", "host2": "pool"}

        for action in "os-migrateLive", "evacuate":
            for host, provider in tour.items():
                source = self.host_of(server)
                if action == "evacuate":
                    self.take_down(source)
                self.force(server, action, host)
                self.assertEqual(host, self.host_of(server))
                self.assert_usage(**{provider: 78})
                self.assertEqual({provider: 78}, self.disks(server))
                if action == "evacuate":
                    self.start(source)

    def test_a_pool_without_room_refuses_as_a_full_host_does(self):
        self.add_hosts("host1", "local")
        self.pool_of("host1")
        self.launch(70, "host1")
        server = self.launch(10, "local")

        with self.assertRaisesRegex(
            client.OpenStackApiException, "not enough capacity"
        ):
            self.force(server, "os-migrateLive", "host1")
        self.take_down("local")
        self.force(server, "evacuate", "host1")
        self.assertEqual(["error"] * 2, [m["status"] for m in self.migrations(server)])
        self.assert_usage(pool=70, local=10)


class ResizeOnRbd(pools.PoolCloud):
    def setUp(self):
        super().setUp()
        self.ceph.pools["vms"] = Pool()
        self.add_hosts("host1", "host2", mount="vms")
        self.pool_of("host1", "host2")

    def test_the_disk_is_counted_once_at_the_larger_size(self):
        server = self.launch(50, "host1")
        for action, size in ("revertResize", 50), ("confirmResize", 70):
            self.resize(server, self.sized(70))
            self.assert_usage(pool=70)
            self.act(server, action, expect="ACTIVE")
            self.assert_usage(pool=size)
            self.assertEqual({"pool": size}, self.disks(server))

        self.migrate(server)
        self.assert_usage(pool=70)
        self.act(server, "confirmResize", expect="ACTIVE")
        self.wait_until(lambda: self.disks(server) == {"pool": 70}, "the hand-over")
        self.resize(server, self.sized(79), expect="ACTIVE")
        self.assert_usage(pool=70)

    def test_the_server_has_all_of_it_before_it_can_be_moved_again(self):
        server = self.resize(self.launch(40), self.sized(50))
        seen = disks_when_shown_at_rest(self, server, "resize.confirm.end")

        self.act(server, "confirmResize", expect="ACTIVE")

        self.assertEqual({"pool": 50}, self.wait_until(lambda: seen, "the end")[0])

    def test_a_confirm_that_ends_late_leaves_the_next_resize_alone(self):
        server = self.launch(10)
        source = self.computes[self.host_of(server)].manager
        self.resize(server, self.sized(20))
        next_resize, ended = {"resize": {"flavorRef": self.sized(30)}}, []
        forget_flavors = source._delete_stashed_flavor_info

        def overtaken(instance):
            self.api.post_server_action(server["id"], next_resize)
            self.wait_until(
                lambda: self.show(server)["status"] == "VERIFY_RESIZE", "the resize"
            )
            ended.append(forget_flavors(instance))

        with mock.patch.object(source, "_delete_stashed_flavor_info", overtaken):
            self.api.post_server_action(server["id"], {"confirmResize": None})
            self.wait_until(lambda: ended, "the confirm to end")

        self.act(server, "revertResize", expect="ACTIVE")
        self.assert_usage(pool=20)

    def test_swap_that_shrinks_is_freed_by_the_confirm(self):
        server = self.launch(flavor=self.sized(70, swap=8192))
        self.resize(server, self.sized(70, swap=1024))
        self.assert_usage(pool=78)
        self.act(server, "confirmResize", expect="ACTIVE")
        self.assert_usage(pool=71)


class Stock(pools.PoolCloud):
    """The faults that the tests above show to be gone."""

    DRIVER = cloud.STOCK
    HOOKS = False

    def test_each_host_sells_the_pool_again(self):
        self.add_hosts("host1", "host2")
        self.pool_of("host1", "host2")
        for host in ("host1", "host2"):
            self.launch(78, host)
        self.assert_usage(host1=78, host2=78)


class WithoutControllerHooks(pools.PoolCloud):
    HOOKS = False

    def test_named_hosts_zones_and_moves_in_a_full_pool_fail(self):
        self.add_hosts("host1", "host2")
        self.pool_of("host1", "host2")
        self.add_zone("host2")

        self.launch(1, "host1", expect="ERROR")
        self.launch(1, availability_zone="zone", expect="ERROR")
        server = self.launch(78)
        self.live_migrate(server)
        self.assertEqual("error", self.migrations(server)[-1]["status"])

    def test_a_forced_evacuation_fails(self):
        self.add_hosts("host1", "host2")
        self.pool_of("host1", "host2")
        with faults.preferring("host1"):
            server = self.launch(10)
        self.take_down("host1")
        self.force(server, "evacuate", "host2")
        self.assertEqual("host1", self.host_of(server))
