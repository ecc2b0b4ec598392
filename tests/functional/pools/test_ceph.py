"""Pools on a simulated Ceph, whose figures move and whose disks nova does not copy."""

from testbed.embedded import pools
from testbed.simulator.ceph import Pool


class OnCeph(pools.PoolCloud):
    def add_ceph_pool(self, name, *hosts, **figures):
        self.ceph.pools[name] = pool = Pool(**figures)
        self.add_hosts(*hosts, mount=name)
        made = self.pool_command(
            "create", name, f"--host={','.join(hosts)}", on=hosts[0]
        )
        self.uuids[name] = made["uuid"]
        self.refresh(*hosts)
        return pool

    def said(self, host, pool):
        shown = " ".join(self.pool_command("show", pool, on=host)["problems"])
        return self.problems(host), shown, self.finding(host)


class Figures(OnCeph):
    def test_a_pool_that_has_collapsed_takes_no_disk_and_lets_each_one_move(self):
        vms = self.add_ceph_pool("vms", "host1", "host2", max_avail=900)
        servers = [self.launch(size, "host1") for size in (200, 100, 100, 50)]
        vms.stored, vms.max_avail = 120, 60
        self.periodic("host2")

        self.delete(servers.pop())
        self.launch(1, expect="ERROR")
        self.live_migrate(servers[0], "host2")
        self.migrate(servers[1])
        self.act(servers[1], "confirmResize", expect="ACTIVE")
        self.take_down("host1")
        self.evacuate(servers[2])

        self.assertEqual({"host2"}, set(map(self.host_of, servers)))
        self.assert_usage(vms=400)
        for said in self.said("host2", "vms"):
            self.assertIn("takes no new disk", said)
        vms.max_avail = 400
        self.periodic("host2")
        self.launch(120)

    def test_a_pool_that_an_earlier_release_shrank_is_mended_at_start_up(self):
        vms = self.add_ceph_pool("vms", "host1", max_avail=900)
        self.launch(200)
        vms.max_avail = 60
        self.resize_pool("vms", 60, max_unit=60)
        self.restart("host1")
        self.periodic()
        inventory = self.inventory_of("vms")
        self.assertEqual((200, 200), (inventory["total"], inventory["max_unit"]))

    def test_it_shrinks_but_does_not_grow_while_osds_are_down(self):
        vms = self.add_ceph_pool("vms", "host1", max_avail=600)
        self.ceph.osds_down = 1
        for vms.max_avail, total in (500, 500), (800, 500):
            self.periodic()
            self.assertEqual(total, self.inventory_of("vms")["total"])
        self.pool_command("create", "vms", "--size=auto", on="host1")
        for said in self.said("host1", "vms"):
            self.assertIn("does not grow while OSDs are down", said)
        self.ceph.osds_down = 0
        self.periodic()
        self.assertEqual(800, self.inventory_of("vms")["total"])

    def test_two_pools_on_the_same_osds_are_reported(self):
        self.add_ceph_pool("east", "host1", rule="hdd")
        west = self.add_ceph_pool("west", "host2", rule="ssd")
        self.periodic()
        self.assertEqual(("", "", ""), self.said("host1", "east"))
        west.rule = "any"
        self.periodic()
        for said in self.said("host1", "east"):
            self.assertIn("Pool east and pool west fill the same OSDs", said)


class LostDisks(OnCeph):
    def setUp(self):
        super().setUp()
        self.flags(allow_resize_to_same_host=False)
        self.add_ceph_pool("hdd", "host1", rule="hdd")

    def assert_stays(self, server, host):
        self.migrate(server, expect="ACTIVE")
        self.live_migrate(server)
        self.assertEqual(host, self.host_of(server))

    def test_no_move_takes_a_server_away_from_its_rbd_image(self):
        self.add_ceph_pool("ssd", "host2", rule="ssd")
        self.add_hosts("local", mount="own")
        server = self.launch(10, "host1")

        self.assert_stays(server, "host1")
        self.take_down("host1")
        for host in ("host2", "local"):
            self.evacuate(server, host, expect=None)
            self.assertEqual("failed", self.migrations(server)[-1]["status"])

        self.assertEqual("host1", self.host_of(server))
        self.assert_usage(hdd=10)

    def test_nor_does_one_bring_a_file_to_ceph(self):
        self.add_hosts("host2")
        self.pool_of("host2")
        self.assert_stays(self.launch(10, "host2"), "host2")

    def test_a_server_on_a_volume_and_a_host_that_has_yet_to_join_are_free(self):
        self.add_hosts("local", mount="own")
        on_a_volume = self.launch_from_volume(self.sized(10))
        self.migrate(on_a_volume)
        self.add_hosts("host2", mount="hdd")
        self.migrate(self.launch(10, "host1"), "host2")
