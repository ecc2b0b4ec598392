"""Reserved from the claim, and released only on Ironic's fresh word."""

from unittest import mock

from nova import exception

from nova_pcicare.ironic import reservations
from testbed.embedded.ironic import cloud


class LandingTest(cloud.Cloud):
    def test_reserved_from_the_claim_to_the_end_of_cleaning(self):
        (node,) = self.begin(1)
        self.ironic.stall_cleaning(node)
        seen = []

        def after_the_claim(*args):
            # Ironic still calls the node free, and must not be believed.
            seen.extend(self.reserved(node))
            self.poll()
            self.periodic()
            seen.extend(self.reserved(node))

        manager = self.compute.manager
        with mock.patch.object(
            manager, "_validate_instance_group_policy", after_the_claim
        ):
            server = self.boot()
        self.assertEqual([1, 1], seen)
        for step in self.poll, self.periodic, lambda: self.delete(server), self.poll:
            step()
            self.assertEqual([1], self.reserved(node))
        self.ironic.finish_cleaning(node)
        self.poll()
        self.assertEqual({node}, self.offered())

    def test_aborted_build_frees_an_untouched_node_at_once(self):
        (node,) = self.begin(1)
        # This makes nova's tracker miscount the aborted claim.
        forget = self.compute.manager.rt.tracked_instances.clear

        def abort(*args):
            forget()
            raise exception.BuildAbortException(instance_uuid="x", reason="no ports")

        manager = self.compute.manager
        with mock.patch.object(manager, "_validate_instance_group_policy", abort):
            self.assertIn("no ports", self.fault())
        self.assertEqual({node}, self.offered())

    def test_answer_older_than_a_build_or_too_old_releases_nothing(self):
        (node,) = self.begin(1)
        self.ironic.stall_cleaning(node)
        mirror = self.driver.pcicare.cache
        before_the_build = mirror.read(node)
        self.delete(self.boot())
        with (
            mock.patch.object(reservations, "FRESH_FOR", 3600),
            mock.patch.object(mirror, "refresh", return_value=before_the_build),
        ):
            self.poll()
        self.assertEqual([1], self.reserved(node))
        self.ironic.finish_cleaning(node)
        once_true = mirror.read(node)
        self.ironic.maintain(node)
        with (
            mock.patch.object(reservations, "FRESH_FOR", 0),
            mock.patch.object(mirror, "refresh", return_value=once_true),
        ):
            self.poll()
        self.assertEqual([1], self.reserved(node))
        self.ironic.maintain(node, False)
        with mock.patch.object(reservations, "FRESH_FOR", 0):
            self.poll()
        self.assertEqual([0], self.reserved(node))


class NoAutomatedCleaningTest(cloud.Cloud):
    @cloud.needs_to_see_locks
    def test_policy_leaves_a_node_in_use_to_its_allocation(self):
        self.flags(group="pcicare", ironic_reserve_policy="Unavailable")
        locked, node = self.begin(2)
        self.wire.before("PATCH", locked, lambda: self.ironic.lock(locked))
        server = self.boot()
        self.assertEqual([1, 0], self.reserved(locked, node))
        self.poll()
        self.periodic()
        self.assertEqual([1, 0], self.reserved(locked, node))
        self.delete(server)
        self.ironic.wait_for(node, "available")
        self.poll()
        self.assertEqual({node}, self.offered())

    def test_novas_workaround_selects_it_and_a_local_delete_is_still_seen(self):
        self.flags(group="workarounds", skip_reserve_in_use_ironic_nodes=True)
        (node,) = self.begin(1)
        server = self.boot()
        self.poll()
        self.assertEqual([0], self.reserved(node))
        self.force_down()
        self.delete(server)
        self.poll()
        self.assertEqual([1], self.reserved(node))
