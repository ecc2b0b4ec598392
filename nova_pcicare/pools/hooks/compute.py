"""Hooks on nova-compute that count a shared disk once (LP 1771728, LP 1784020)."""

from __future__ import annotations

from collections.abc import Callable, Iterator
import contextlib
import copy
import threading
from typing import Any

from nova import exception, objects
from nova.compute import task_states, vm_states
from nova.compute import utils as compute_utils
import nova.conf
import nova.context
from oslo_log import log as logging

from nova_pcicare.boundary import patching, tracker
from nova_pcicare.boundary.contract import CLIENT, LIBVIRT, MANAGER, TRACKER, Call, hook
from nova_pcicare.pools import host_storage, moves, pool_traits
from nova_pcicare.pools.consumers import DISK_GB
from nova_pcicare.pools.hooks import report_client
from nova_pcicare.pools.host import arrivals, healing, membership
from nova_pcicare.pools.host.periodic import PoolMember

LOG = logging.getLogger(__name__)

USES = (
    f"{LIBVIRT}._get_disk_size_reserved_for_image_cache()",
    f"{MANAGER}.update_available_resource(context, ...)",
    f"{TRACKER}.is_bfv",
    "nova.objects.instance:Instance._context",
)


class PoolHooks:
    def __init__(self, driver: Any) -> None:
        self._manager = manager = tracker.manager_of(driver)
        self._tracker, client = manager.rt, manager.rt.reportclient
        self.member = PoolMember(
            nova.conf.CONF, manager.rt, driver._get_disk_size_reserved_for_image_cache
        )
        patching.on_objects(self, driver, manager, manager.rt, client)
        patching.on_objects(report_client, client)

    @hook(f"{LIBVIRT}.update_provider_tree(provider_tree, nodename, ...)")
    def _report(self, call: Call) -> None:
        """Only joining drops the inventory, so this never meets InventoryInUse."""
        pool = membership.pool_of(call.provider_tree.data(call.nodename))
        call()
        inventory = call.provider_tree.data(call.nodename).inventory
        self.member.own_inventory = inventory.get(DISK_GB)
        if pool:
            inventory.pop(DISK_GB, None)
            call.provider_tree.update_inventory(call.nodename, inventory)

    @hook(f"{TRACKER}.update_available_resource(context, nodename, ...)")
    def _periodic(self, call: Call) -> None:
        try:
            call()
        except Exception:
            # A lost mount can be the cause, and then the scheduler must hear of it.
            self._check(call.context, call.nodename, updated=False)
            raise
        self._check(call.context, call.nodename, updated=True)

    def _check(self, context: Any, nodename: str, updated: bool) -> None:
        # Off the tracker's lock, so that boots go on during a long conversion.
        if node := self._tracker.compute_nodes.get(nodename):
            with _left_to_healing("check this host's pool"):
                self.member.check(context, node, updated)

    @hook(f"{TRACKER}.instance_claim(...)")
    def _claim(self, call: Call) -> Any:
        """The scheduler learns of a lost mount only after the next periodic task."""
        if reason := self.member.monitor.refusal():
            raise exception.ComputeResourcesUnavailable(reason=reason)
        return call()

    @hook(f"{TRACKER}.rebuild_claim(context, instance, ...)")
    def _claim_evacuated(self, call: Call) -> Any:
        if reason := self._refusal_of_move(call, copies_files=False):
            raise exception.ComputeResourcesUnavailable(reason=reason)
        return call()

    @hook(
        f"{TRACKER}.resize_claim(context, instance, flavor, nodename, migration, ...)"
    )
    def _claim_migrated(self, call: Call) -> Any:
        # A move to another cell takes the disk along, as a snapshot.
        if call.migration and call.migration.cross_cell_move:
            return self._claim(call)
        if reason := self._refusal_of_move(call, copies_files=True):
            # Nova tries its alternates, and then leaves the server as it was.
            refusal = exception.ComputeResourcesUnavailable(reason=reason)
            raise exception.InstanceFaultRollback(inner_exception=refusal)
        return call()

    @hook(f"{LIBVIRT}.check_can_live_migrate_destination(context, instance, ...)")
    def _receive(self, call: Call) -> Any:
        if reason := self._refusal_of_move(call, copies_files=True):
            raise exception.MigrationPreCheckError(reason=reason)
        return call()

    def _refusal_of_move(self, call: Call, copies_files: bool) -> str | None:
        member, server = self.member, call.instance
        if lost := member.monitor.refusal():
            return lost
        if nova.conf.CONF.pcicare.observe_only or server.host == self._manager.host:
            return None
        storage = member.monitor.storage
        reason = arrivals.refusal(member.placement, storage, server, copies_files)
        # Swap is made anew wherever a server goes.
        if reason and not server.flavor.ephemeral_gb:
            on_a_volume = compute_utils.is_volume_backed_instance(call.context, server)
            return None if on_a_volume else reason
        return reason

    def operations(self) -> dict[str, Callable[..., Any]]:
        return host_storage.operations(self.member.monitor.storage)

    @hook(f"{TRACKER}._update_usage_from_instances(context, instances, ...)")
    def _note_servers(self, call: Call) -> Any:
        self.member.servers = list(call.instances)
        return call()

    @hook(f"{CLIENT}.get_allocations_for_provider_tree(context, nodename)")
    def _note_allocations(self, call: Call) -> Any:
        allocations = call()
        if call.nodename in self._tracker.compute_nodes:
            self.member.allocations = allocations
        return allocations

    @hook(f"{TRACKER}.finish_evacuation(instance, node, migration)")
    def _finish_evacuation(self, call: Call) -> None:
        # First: until then the server shows as active on the dead host.
        call()
        if call.migration and call.node in self._tracker.compute_nodes:
            with _left_to_healing(
                f"release the old disk of server {call.instance.uuid}"
            ):
                compute_node = self._tracker.compute_nodes[call.node]
                self.member.settle_evacuated(call.instance.uuid, compute_node)

    # The disk is handed over before nova shows the server at rest. After that, the
    # write would race with the server's next move, and fail it.

    @hook(f"{MANAGER}._confirm_resize(context, instance, migration)")
    def _confirm(self, call: Call) -> Any:
        self._hand_over(call.context, call.instance, call.migration)
        return call()

    @hook(
        f"{MANAGER}._post_live_migration(ctxt, instance, dest, block_migration, "
        "migrate_data, ...)"
    )
    def _end_live_migration(self, call: Call) -> Any:
        if call.migrate_data and "migration" in call.migrate_data:
            self._hand_over(call.ctxt, call.instance, call.migrate_data.migration)
        return call()

    @hook(f"{MANAGER}._delete_allocation_after_move(context, instance, migration)")
    def _finish_move(self, call: Call) -> None:
        """The last chance, if placement was down."""
        with self.member.placement.rewriting:
            self._hand_over(call.context, call.instance, call.migration)
            call()

    @hook(f"{MANAGER}._delete_stashed_flavor_info(instance)")
    def _forget_flavors(self, call: Call) -> None:
        """On a busy pool this comes late enough to take those of the next resize."""
        if not (self.member.has_been_pooled and _moves_again(call.instance)):
            call()

    def _hand_over(self, context: Any, instance: Any, migration: Any) -> None:
        member, size = self.member, None
        if not (migration and member.has_been_pooled):
            return
        with _left_to_healing(f"hand server {instance.uuid} its disk"):
            if not migration.is_live_migration:
                size = healing.size_of(context, instance, self._tracker.is_bfv)
            with member.placement.rewriting:
                moves.hand_over(member.placement, migration.uuid, instance.uuid, size)

    @hook(f"{MANAGER}._revert_allocation(...)")
    def _revert_move(self, call: Call) -> Any:
        with self.member.placement.rewriting:
            return call()

    @hook(f"{CLIENT}._set_up_and_do_reshape(context, old_tree, new_tree, ...)")
    def _reshape_own_trees(self, call: Call) -> None:
        """Keep pools out of a reshape.

        Nova would empty them, or write them back with a generation that any other
        host's boot outdates.
        """
        own = {
            root.uuid
            for root in call.new_tree.roots
            if pool_traits.SHARING not in root.traits or "MEMORY_MB" in root.inventory
        }
        call(old_tree=_only(call.old_tree, own), new_tree=_only(call.new_tree, own))

    @hook(f"{MANAGER}.reset()")
    def _hang_up(self, call: Call) -> None:
        """On SIGHUP nova empties its cache. Refill it now, and so find a new pool."""
        # Off the lock, an update under way fails for want of its provider.
        with tracker.locked():
            call()
        threading.Thread(target=self._update, name="pcicare-pool", daemon=True).start()

    def _update(self) -> None:
        with _left_to_healing("update this host's resources"):
            self._manager.update_available_resource(nova.context.get_admin_context())


def _only(tree: Any, roots: set[str]) -> Any:
    narrowed = copy.deepcopy(tree)
    for uuid in {root.uuid for root in narrowed.roots} - roots:
        narrowed.remove(uuid)
    return narrowed


@contextlib.contextmanager
def _left_to_healing(task: str) -> Iterator[None]:
    """A wrong count is put right later. It must not fail a move or a start."""
    try:
        yield
    except Exception:
        LOG.exception("Could not %s. A periodic task will retry it.", task)


def _moves_again(server: Any) -> bool:
    """Has a server that this host left at rest begun another resize since?"""

    def moves(one: Any) -> bool:
        resizing = one.task_state in task_states.resizing_states
        return bool(resizing or one.vm_state == vm_states.RESIZED)

    now = objects.Instance.get_by_uuid(server._context, server.uuid, expected_attrs=[])
    return moves(now) and not moves(server)
