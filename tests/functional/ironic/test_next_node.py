"""A build that finds no node, or loses its own and all of its alternates."""

from unittest import mock

import oslo_messaging

from nova_pcicare.boundary import patching
from nova_pcicare.services import controller
from testbed.embedded.ironic import cloud, service


class NextNodeTest(cloud.Cloud):
    NUMBER_OF_CELLS = 2

    def lose_all(self, count, **flags):
        self.flags(group="pcicare", **flags)
        nodes = self.begin(count)
        for node in nodes:
            self.ironic.maintain(node)
        return nodes

    def on_asking(self, action=lambda: None):
        """Run ``action`` whenever nova-compute has had the scheduler's answer."""
        client = self.compute.manager.query_client
        ask = client.select_destinations

        def ask_and_act(*args, **kwargs):
            try:
                return ask(*args, **kwargs)
            finally:
                action()

        client.select_destinations = mock.Mock(side_effect=ask_and_act)
        return client.select_destinations

    def allocated(self, server):
        return list(self._get_allocations_by_server_uuid(server["id"]))

    def test_a_node_that_is_offered_while_the_build_waits(self):
        *lost, late = self.lose_all(3, ironic_node_wait=60)
        self.order = lost
        self.driver.pcicare.builds.reservations.recheck(late)

        def free_it():
            self.ironic.maintain(late, False)
            self.poll()

        asked = self.on_asking(free_it)
        server = self.boot()
        self.assertEqual(late, self.node_of(server))
        self.assertEqual([late], self.allocated(server))
        self.assertEqual(2, asked.call_count)
        # The conductor's copy, which the second attempt got, has no such field.
        self.assertIn("requested_networks", asked.call_args.args[1])

    def test_the_scheduler_is_not_asked_where_that_is_off(self):
        *_, last_alternate, free = self.lose_all(4, ironic_ask_scheduler=False)
        self.ironic.maintain(free, False)
        fault = self.fault()
        self.assertIn(f"{last_alternate} is in maintenance, and no alternate", fault)
        self.assertNotIn("secret", fault)

    def test_nor_for_a_member_of_a_server_group(self):
        self.lose_all(1)
        asked = self.on_asking()
        group = self.api.post_server_groups({"name": "g", "policy": "affinity"})
        self.assertIn("in maintenance", self.fault(hints={"group": group["id"]}))
        asked.assert_not_called()

    def test_an_answer_that_is_lost_leaves_no_allocation(self):
        *_, free = self.lose_all(4)
        self.ironic.maintain(free, False)
        self.on_asking(mock.Mock(side_effect=oslo_messaging.MessagingTimeout("late")))
        server = self.boot("ERROR")
        self.assertIn("is in maintenance", server["fault"]["message"])
        self.assertEqual([], self.allocated(server))
        self.assertIn("ironic_ask_scheduler = false", self.stdlog.logger.output)

    def test_a_server_deleted_meanwhile_leaves_no_allocation(self):
        first, free = self.lose_all(2, ironic_node_wait=60)
        self.driver.pcicare.builds.reservations.recheck(free)
        server = {}

        def delete_and_free():
            if asked.call_count == 1:
                self.delete(service.wait_until(lambda: server, "the API's answer"))
                self.ironic.maintain(free, False)
                self.poll()

        asked = self.on_asking(delete_and_free)
        server.update(self.create())
        landings = self.driver.pcicare.builds.landings
        service.wait_until(
            lambda: asked.call_count == 2 and not landings.on(first), "the build"
        )
        self.assertEqual([], self.allocated(server))
        self.assertEqual({free}, self.offered())

    def test_a_node_in_another_cell_is_not_taken(self):
        self.flags(group="ironic", shard="b")
        (far,) = self.ironic.enrol(1, shard="b")
        self.start("far", cell="cell2")
        self.flags(group="ironic", shard="a")
        self.order = self.ironic.enrol(1, shard="a")
        self.start()
        self.ironic.maintain(self.order[0])
        self.assertIn("is in maintenance", self.fault())
        self.assertEqual({far}, self.offered())

    def test_past_the_limit_lost_nodes_count_as_attempts(self):
        self.stub_out("nova_pcicare.ironic.hooks.next_node.MOST_NODES", 3)
        nodes = self.lose_all(5)
        self.assertIn("Exceeded maximum number of retries", self.fault())
        self.assertEqual(set(nodes[3:]), self.offered())

    def test_nova_told_not_to_reschedule(self):
        self.flags(group="scheduler", max_attempts=1)
        _, free = self.lose_all(2)
        self.ironic.maintain(free, False)
        self.assertIn("is in maintenance", self.fault())


class FirstChoiceTest(cloud.Cloud):
    def setUp(self):
        super().setUp()
        self.flags(group="pcicare", ironic_node_wait=60)
        self.addCleanup(patching.restore_classes)
        (self.node,) = self.begin(1)
        self.ironic.start_cleaning(self.node)
        self.poll()
        self.ironic.finish_cleaning(self.node)
        # The next poll comes just after the scheduler has found nothing.
        client = self.scheduler_service.manager.placement_client
        find = client.get_allocation_candidates
        self.asked = client.get_allocation_candidates = mock.Mock(
            side_effect=lambda *args: (find(*args), self.poll())[0]
        )

    def test_without_the_hooks_the_build_fails(self):
        self.assertIn("No valid host", self.fault())

    def test_with_them_it_waits_for_the_node(self):
        controller.install()
        self.assertEqual(self.node, self.node_of(self.boot()))

        self.flags(group="pcicare", ironic_node_wait=0.1)
        self.assertIn("No valid host", self.fault())

    def test_a_virtual_machine_does_not_wait(self):
        controller.install()
        self.flavor = self._create_flavor()
        self.assertIn("No valid host", self.fault())
        self.asked.assert_called_once()
