"""What nova's own fixes for LP 1974070 leave. Each story runs on both drivers."""

from unittest import mock
import uuid

from testbed.embedded.ironic import cloud, service


class Stories:
    def test_build_and_delete_between_periodic_tasks(self):
        used, free = self.begin(2)
        self.ironic.stall_cleaning(used)
        servers = []
        self.periodic_overtaken_by(lambda: servers.append(self.boot()))
        # Nova's delete would read the node again, had the tracker not forgotten
        # the server while it updated another node.
        self.compute.manager._update_available_resource_for_node(self.admin(), free)
        self.delete(*servers)
        self.expect(self.offered(), ours={free}, stock={used, free})

    def test_periodic_task_older_than_a_build_and_delete(self):
        node, free = self.begin(2)
        self.ironic.stall_cleaning(node)
        list_nodes = self.driver._get_node_list

        def answer_late(**query):
            listed = list_nodes(**query)
            self.delete(self.boot())
            self.assertEqual([1], self.reserved(node))
            return listed

        with mock.patch.object(self.driver, "_get_node_list", answer_late):
            self.periodic()
        self.expect(self.offered(), ours={free}, stock={node, free})

    def test_undeployed_in_ironic_then_deleted_in_nova(self):
        (node,) = self.begin(1)
        self.ironic.stall_cleaning(node)
        server = self.boot()
        self.ironic.provision(node, "deleted", "cleaning")
        self.delete(server)
        self.expect(self.offered(), ours=set(), stock={node})

    def test_deleted_while_the_service_is_down(self):
        (node,) = self.begin(1)
        server = self.boot()
        self.compute.stop()
        self.force_down()
        self.delete(server)
        self.start()
        self.poll()
        self.assertEqual("active", self.ironic.show(node)["provision_state"])
        self.expect(self.offered(), ours=set(), stock={node})
        self.force_down(False)
        self.ironic.provision(node, "deleted", "available")
        self.poll()
        # Only a node that the tracker knows again can be built on.
        self.expect(self.built(self.create())["status"], ours="ACTIVE", stock="ERROR")

    @cloud.needs_to_see_locks
    def test_conflict_while_marking_the_node(self):
        taken, cleaning, locked, free = self.begin(4)
        other = str(uuid.uuid4())
        self.wire.before(
            "PATCH", taken, lambda: self.ironic.set(taken, instance_uuid=other)
        )
        self.wire.before(
            "PATCH", cleaning, lambda: self.ironic.start_cleaning(cleaning)
        )
        self.wire.before("PATCH", locked, lambda: self.ironic.lock(locked))
        server = self.built(self.create())
        if self.compute_driver == cloud.STOCK:
            self.assertIn("Failure prepping block device", server["fault"]["message"])
            return
        self.assertEqual(("ACTIVE", free), (server["status"], self.node_of(server)))
        self.poll()
        self.assertEqual([1, 1, 1], self.reserved(taken, cleaning, locked))
        marks = [
            self.ironic.show(n)["instance_uuid"] for n in (taken, cleaning, locked)
        ]
        self.assertEqual([other, None, None], marks)

    def test_five_of_six_in_maintenance(self):
        for node in self.begin(6)[:5]:
            self.ironic.maintain(node)
        # The build is too early for the watcher, which never polls here.
        self.expect(self.built(self.create())["status"], ours="ACTIVE", stock="ERROR")

    def test_cleaning_ends(self):
        self.flags(group="pcicare", ironic_watch_interval=0.1)
        (node,) = self.begin(1)
        self.ironic.start_cleaning(node)
        self.periodic()
        self.assertEqual(set(), self.offered())
        self.ironic.finish_cleaning(node)
        if self.compute_driver == cloud.PLUGIN:
            service.wait_until(self.offered, "the watcher's own thread")
        self.expect(self.built(self.create())["status"], ours="ACTIVE", stock="ERROR")


class PluginTest(Stories, cloud.Cloud):
    pass


class StockTest(Stories, cloud.Cloud):
    compute_driver = cloud.STOCK
