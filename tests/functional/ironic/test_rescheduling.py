"""A node that turns unfit between the claim and the deploy."""

import uuid

from testbed.embedded.ironic import cloud

DEPLOY = '"target": "active"'


class CloudWithPort(cloud.Cloud):
    def setUp(self):
        super().setUp()
        # Nova's simulated neutron cannot leave a port for Ironic to bind.
        self.stub_out(
            "nova.virt.ironic.driver.IronicDriver.network_binding_host_id",
            lambda *args: "metal",
        )
        self.port = self.neutron.port_1["id"]
        self.networks = [{"port": self.port}]


class ReschedulingTest(CloudWithPort):
    def marks(self, node):
        found = self.ironic.show(node)
        return found["instance_uuid"], found["instance_info"]

    def sent(self, method, ending):
        return any(m == method and url.endswith(ending) for m, url in self.wire.seen)

    def test_maintenance_delete_and_takeover_up_to_the_deploy(self):
        early, late, gone, taken, free = self.begin(5)
        other = str(uuid.uuid4())

        def take():
            self.ironic.set(taken, instance_uuid=None)
            self.ironic.set(taken, instance_uuid=other, instance_info={"a": "b"})

        def add_volume_and_maintain():
            target = {"volume_type": "iscsi", "boot_index": 0, "volume_id": other}
            self.ironic.call("POST", "volume/targets", target | {"node_uuid": early})
            self.ironic.maintain(early)

        self.wire.before("PATCH", early, add_volume_and_maintain)
        self.wire.before("PUT", DEPLOY, lambda: self.ironic.maintain(late))
        self.wire.before("PATCH", gone, lambda: self.ironic.delete(gone))
        self.wire.before("POST", f"{taken}/vifs", take)
        self.assertEqual(free, self.node_of(self.boot(networks=self.networks)))
        self.assertEqual([], self.wire.traps)
        self.assertEqual([1, 1, 1, 1], self.reserved(early, late, gone, taken))
        self.assertEqual(
            [(None, {}), (None, {}), (other, {"a": "b"})],
            [self.marks(node) for node in (early, late, taken)],
        )
        self.assertEqual([], self.ironic.call("GET", "volume/targets")["targets"])
        for node in late, taken:
            self.assertTrue(self.sent("DELETE", f"{node}/vifs/{self.port}"))

    def test_lock_while_plugging_and_lock_at_the_deploy(self):
        plugging, deploying, free = self.begin(3)
        leftovers = self.driver.pcicare.builds.cleanup
        remove = leftovers.remove

        def unlock_and_remove(marks, *patience):
            self.ironic.unlock(marks.node)
            return remove(marks, *patience)

        leftovers.remove = unlock_and_remove
        self.wire.before("POST", "/vifs", lambda: self.ironic.lock(plugging))
        self.wire.before("PUT", DEPLOY, lambda: self.ironic.lock(deploying))
        self.assertEqual(free, self.node_of(self.boot(networks=self.networks)))
        self.assertEqual(
            [(None, {})] * 2, [self.marks(plugging), self.marks(deploying)]
        )
        self.poll()
        self.assertEqual({plugging, deploying}, self.offered())

    def test_lock_that_outlasts_our_patience(self):
        self.flags(group="ironic", api_max_retries=0)
        locked, free = self.begin(2)
        self.wire.before("PATCH", "instance_info", lambda: self.ironic.lock(locked))
        self.assertIn(f"node {locked} is locked", self.fault())
        self.poll()
        self.assertEqual({free}, self.offered())
        self.ironic.unlock(locked)
        self.poll()
        self.assertEqual((None, {}), self.marks(locked))
        self.poll()
        self.assertEqual({locked, free}, self.offered())

    def test_fault_names_the_cause_when_the_alternates_are_reserved(self):
        first, second = self.begin(2)

        def lose_both():
            self.ironic.start_cleaning(first)
            self.ironic.maintain(second)
            self.poll()

        self.wire.before("PATCH", first, lose_both)
        self.assertIn(
            f"node {first} is in state 'cleaning', and no alternate", self.fault()
        )

    def test_other_errors_keep_their_meaning(self):
        nodes = self.begin(2)
        for status in 403, 409, 500:
            self.wire.before("PATCH", "instance_uuid", lambda status=status: status)
            self.assertIn("Failure prepping block device", self.fault())
            self.assertEqual(set(nodes), self.offered())


class StockTest(CloudWithPort):
    compute_driver = cloud.STOCK

    def test_lock_while_plugging_deploys_without_the_port(self):
        (node,) = self.begin(1)
        self.wire.before("POST", "/vifs", lambda: self.ironic.lock(node))
        plug = self.driver._plug_vifs
        self.driver._plug_vifs = lambda *args: (plug(*args), self.ironic.unlock(node))
        self.boot(networks=self.networks)
        # The only attempt to plug it is the one that met the lock.
        self.assertEqual(1, [method for method, _ in self.wire.seen].count("POST"))
