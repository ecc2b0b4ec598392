"""Nodes that change while nova-compute is down."""

from unittest import mock
import uuid

from nova import exception

from nova_pcicare.boundary.placement import Outage, Placement
from testbed.embedded.ironic import cloud


class Stories:
    def test_nodes_that_are_no_longer_ours_or_free(self):
        self.flags(group="ironic", shard="a", conductor_group="")
        self.order = self.ironic.enrol(5, shard="a")
        taken, moved, regrouped, classless, free = self.order
        self.start().stop()
        self.ironic.set(taken, instance_uuid=str(uuid.uuid4()))
        self.ironic.set(moved, shard="b")
        self.ironic.regroup("rack2", regrouped)
        self.ironic.set(classless, resource_class=None)
        self.start()
        self.expect(self.offered(), ours={free}, stock=set(self.order))
        self.ironic.set(taken, instance_uuid=None)
        self.ironic.set(moved, shard="a")
        self.poll()
        self.assertLessEqual({taken, moved, free}, self.offered())


class StockTest(Stories, cloud.Cloud):
    compute_driver = cloud.STOCK


class PluginTest(Stories, cloud.Cloud):
    def test_ironic_is_down_at_the_start(self):
        (node,) = self.begin(1)
        self.compute.stop()
        for _ in range(50):
            self.wire.before("GET", "/nodes", lambda: 500)
        with mock.patch(
            "nova.virt.ironic.driver.IronicDriver._get_node_list",
            side_effect=exception.VirtDriverNotReady,
        ):
            self.start()
        # The tracker does not know the node, and would refuse a build.
        self.assertEqual(set(), self.offered())
        self.wire.traps.clear()
        self.poll()
        self.assertEqual(node, self.node_of(self.boot()))

    def test_a_reservation_that_placement_refuses_is_retried(self):
        (node,) = self.begin(1)
        self.compute.stop()
        self.ironic.set(node, instance_uuid=str(uuid.uuid4()))
        with mock.patch.object(Placement, "change", side_effect=Outage("busy", 503)):
            self.start()
        self.assertEqual({node}, self.offered())
        self.poll()
        self.assertEqual(set(), self.offered())
