"""A node is offered only as Ironic now describes it."""

from unittest import mock

from nova import exception, objects

from testbed.embedded.ironic import cloud


class Stories:
    def test_a_build_comes_before_the_new_class_is_seen(self):
        refitted, other = self.begin(2)
        self.ironic.set(refitted, resource_class="gpu")
        self.expect(self.node_of(self.boot()), ours=other, stock=refitted)
        self.poll()
        self.expect(self.offered("CUSTOM_GPU"), ours={refitted}, stock=set())

    def test_the_service_starts_though_the_old_class_is_allocated(self):
        (node,) = self.begin(1)
        # As for a build that the scheduler has just placed.
        consumer = "/allocations/6a1f0f0e-3c1d-4d52-9f0b-7d1f6c1f2a11"
        held = {node: {"resources": {"CUSTOM_METAL": 1}}}
        body = {"allocations": held, "project_id": "p", "user_id": "u"}
        self.placement.put(consumer, body, version="1.12")
        self.compute.stop()
        self.ironic.set(node, resource_class="gpu")
        if self.compute_driver == cloud.STOCK:
            self.assertRaises(exception.PlacementPciException, self.start)
            return
        self.start()
        self.assertEqual([1], self.reserved(node))
        self.placement.delete(consumer)
        self.assertEqual(set(), self.offered())
        self.poll()
        self.assertEqual({node}, self.offered("CUSTOM_GPU"))


class StockTest(Stories, cloud.Cloud):
    compute_driver = cloud.STOCK


class PluginTest(Stories, cloud.Cloud):
    def capabilities(self, node):
        return objects.ComputeNode.get_by_uuid(self.admin(), node).stats

    def test_refitted_in_maintenance(self):
        (node,) = self.begin(1)
        self.ironic.maintain(node)
        self.periodic()
        properties = {"cpu_arch": "x86_64", "capabilities": "gpus:4"}
        self.ironic.set(node, resource_class="gpu", properties=properties)
        self.ironic.set_traits(node, "CUSTOM_FAST")
        self.ironic.maintain(node, False)
        too_early = []

        def watch(method, url):
            too_early.extend(self.offered() | self.offered("CUSTOM_GPU"))

        with self.placement_requests(watch):
            self.poll()
        self.assertEqual([], too_early)
        self.assertEqual({node}, self.offered("CUSTOM_GPU", "CUSTOM_FAST"))
        self.assertEqual("4", self.capabilities(node)["gpus"])
        self.assertIn("No valid host", self.fault())
        self.use_flavor("CUSTOM_GPU")
        self.boot()
        self.compute.stop()
        self.start()

    def test_each_part_of_a_free_nodes_description_is_followed(self):
        (node,) = self.begin(1)
        self.ironic.set_traits(node, "CUSTOM_FAST")
        self.poll()
        self.assertEqual({node}, self.offered(trait="CUSTOM_FAST"))
        self.ironic.set(node, properties={"cpu_arch": "aarch64"})
        self.poll()
        self.assertEqual("aarch64", self.capabilities(node)["cpu_arch"])
        self.ironic.set(node, resource_class=None)
        for step in self.poll, self.periodic, self.poll:
            step()
            self.assertEqual([1], self.reserved(node))
        self.ironic.set(node, resource_class="Metal")
        self.poll()
        self.assertEqual({node}, self.offered())

    def test_a_build_leaves_a_node_that_has_lost_its_trait(self):
        self.order = first, second = self.ironic.enrol(2)
        for node in self.order:
            self.ironic.set_traits(node, "CUSTOM_FAST")
        self.start()
        self.use_flavor(CUSTOM_FAST="required")
        self.ironic.set_traits(first)
        self.assertEqual(second, self.node_of(self.boot()))
        self.assertIsNone(self.ironic.show(first)["instance_uuid"])

    def test_a_periodic_task_with_an_old_list_does_not_offer_the_old_class(self):
        node, other = self.begin(2)
        list_nodes = self.driver._get_node_list

        def answer_late(**query):
            listed = list_nodes(**query)
            self.ironic.set(node, resource_class="gpu")
            self.poll()
            return listed

        with mock.patch.object(self.driver, "_get_node_list", answer_late):
            self.periodic()
        self.assertEqual({other}, self.offered())
        self.poll()
        self.assertEqual({node}, self.offered("CUSTOM_GPU"))

    def test_capabilities_that_changed_under_a_server(self):
        (node,) = self.begin(1)
        server = self.boot()
        self.ironic.set(node, properties={"cpu_arch": "x86_64", "capabilities": "a:b"})
        self.delete(server)
        self.ironic.wait_for(node, "available")
        self.poll()
        self.assertEqual({node}, self.offered())
        self.assertEqual("b", self.capabilities(node)["a"])

    def test_an_outage_of_placement_reserves_nothing(self):
        (node,) = self.begin(1)
        self.compute.manager.reportclient.clear_provider_cache()
        with self.placement_requests(lambda method, url: 503):
            self.periodic()
        with self.placement_requests() as seen:
            self.poll()
        self.assertNotIn("PUT", [method for method, _ in seen])
        self.assertEqual({node}, self.offered())
