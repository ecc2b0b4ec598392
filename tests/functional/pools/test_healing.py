"""The periodic task puts a wrong disk allocation right."""

from testbed.embedded import faults, pools


class Healing(pools.PoolCloud):
    def setUp(self):
        super().setUp()
        self.add_hosts("host1", "host2", "local")
        self.pool_of("host1", "host2")

    def test_missing_doubled_and_misplaced_disks(self):
        self.add_pool("other", 78)
        pooled, local = self.launch(10, "host1"), self.launch(5, "local")

        for wrong in ({}, {"pool": 20}, {"other": 10}, {"pool": 10, "other": 10}):
            self.set_disks(pooled, **wrong)
            self.periodic("host1")
            self.assert_usage(pool=10, local=5)
        self.set_disks(local, pool=5)
        self.periodic("local")
        self.assert_usage(pool=10, local=5)

        self.placement.delete(f"/allocations/{pooled['id']}")
        self.periodic("host1")
        self.assert_usage(pool=10, local=5)
        self.assertEqual(1, self._get_provider_usages(self.uuids["host1"])["VCPU"])

    def test_a_moving_server_is_left_alone(self):
        server = self.launch(10, "host1")
        self.migrate(server, "host2")
        self.set_disks(server)
        for host in ("host1", "host2"):
            self.periodic(host)
        self.assertEqual({}, self.disks(server))

        self.act(server, "confirmResize", expect="ACTIVE")
        self.periodic("host2")
        self.assert_usage(pool=10)

    def test_a_pool_without_room_is_reported(self):
        server = self.launch(40, "host1")
        self.set_disks(server)
        other = self.launch(40, "host2")
        self.periodic("host1")
        self.assertRegex(self.problems("host1"), f"{server['id']}.*no room for 40 GB")

        self.delete(other)
        self.assert_usage()
        self.periodic("host1")
        self.assert_usage(pool=40)
        self.assertEqual("", self.problems("host1"))

    def test_a_healthy_host_writes_nothing(self):
        self.launch(10, "host1")
        self.launch_from_volume(self.sized(5))
        self.periodic("host1")
        with faults.placement_requests() as seen:
            self.periodic("host1")
        self.assertEqual({"GET"}, {verb for verb, _ in seen})
