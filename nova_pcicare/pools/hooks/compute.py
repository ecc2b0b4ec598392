"""Hooks on nova-compute that count a shared disk once (LP 1771728, LP 1784020)."""

from collections.abc import Callable, Iterator
import contextlib
import functools
import threading
from typing import Any

from nova import exception
import nova.conf
import nova.context
from oslo_log import log as logging

from nova_pcicare.boundary import contract, patching
from nova_pcicare.pools import moves
from nova_pcicare.pools.consumers import DISK_GB
from nova_pcicare.pools.hooks import conflicts
from nova_pcicare.pools.host import healing, membership, provider_cache
from nova_pcicare.pools.host.periodic import Keeper
from nova_pcicare.storage import nova_contract

LOG = logging.getLogger(__name__)

Original = Callable[..., Any]


class SharedDisk:
    def __init__(self, driver: Any) -> None:
        contract.require(nova_contract.NOVA_NAMES)
        contract.require_attributes(driver, nova_contract.DRIVER_ATTRIBUTES)
        self._manager = manager = driver.virtapi._compute
        self._tracker = tracker = manager.rt
        client = tracker.reportclient
        self.keeper = Keeper(
            nova.conf.CONF, tracker, driver._get_disk_size_reserved_for_image_cache
        )

        patching.wrap(tracker, "update_available_resource", self._periodic)
        patching.wrap(tracker, "_update_usage_from_instances", self._note_servers)
        patching.wrap(tracker, "finish_evacuation", self._finish_evacuation)
        patching.wrap(manager, "_delete_allocation_after_move", self._finish_move)
        patching.wrap(manager, "_revert_allocation", self._revert_move)
        patching.wrap(manager, "reset", self._hang_up)
        patching.wrap(
            client, "get_allocations_for_provider_tree", self._note_allocations
        )
        patching.wrap(
            client, "_set_up_and_do_reshape", provider_cache.reshape_own_trees
        )
        patching.wrap(
            client, "remove_provider_tree_from_instance_allocation", self._remove_host
        )
        for claim in "instance_claim", "rebuild_claim", "resize_claim":
            patching.wrap(tracker, claim, self._claim)
        patching.wrap(driver, "check_can_live_migrate_destination", self._receive)
        for verb in "put", "post", "delete":
            _survive_conflicts(client, verb)

    def report(
        self, original: Original, tree: Any, nodename: str, *args: Any, **kwargs: Any
    ) -> None:
        """Only joining drops the inventory, so this never meets InventoryInUse."""
        pool = membership.pool_of(tree.data(nodename))
        original(tree, nodename, *args, **kwargs)
        inventory = tree.data(nodename).inventory
        self.keeper.own_inventory = inventory.get(DISK_GB)
        if pool:
            inventory.pop(DISK_GB, None)
            tree.update_inventory(nodename, inventory)

    def _periodic(
        self, original: Original, context: Any, nodename: str, *args: Any, **kwargs: Any
    ) -> None:
        try:
            original(context, nodename, *args, **kwargs)
        except Exception:
            # A lost mount can be the cause, and then the scheduler must hear of it.
            self._look(context, nodename, updated=False)
            raise
        self._look(context, nodename, updated=True)

    def _look(self, context: Any, nodename: str, updated: bool) -> None:
        # Off the tracker's lock, so that boots go on during a long conversion.
        if node := self._tracker.compute_nodes.get(nodename):
            with _left_to_healing("look at this host's pool"):
                self.keeper.look(context, node, updated)

    def _claim(self, original: Original, *args: Any, **kwargs: Any) -> Any:
        """The scheduler learns of a lost mount only after the next periodic task."""
        if reason := self.keeper.monitor.refusal():
            raise exception.ComputeResourcesUnavailable(reason=reason)
        return original(*args, **kwargs)

    def _receive(self, original: Original, *args: Any, **kwargs: Any) -> Any:
        if reason := self.keeper.monitor.refusal():
            raise exception.MigrationPreCheckError(reason=reason)
        return original(*args, **kwargs)

    def _note_servers(
        self, original: Original, context: Any, instances: Any, nodename: str
    ) -> Any:
        self.keeper.servers = list(instances)
        return original(context, instances, nodename)

    def _note_allocations(self, original: Original, context: Any, nodename: str) -> Any:
        allocations = original(context, nodename)
        if nodename in self._tracker.compute_nodes:
            self.keeper.allocations = allocations
        return allocations

    def _finish_evacuation(
        self, original: Original, instance: Any, node: str, migration: Any
    ) -> None:
        # First: until then the server shows as active on the dead host.
        original(instance, node, migration)
        if migration and node in self._tracker.compute_nodes:
            with _left_to_healing(f"release the old disk of server {instance.uuid}"):
                compute_node = self._tracker.compute_nodes[node]
                self.keeper.settle_evacuated(instance.uuid, compute_node)

    def _finish_move(
        self, original: Original, context: Any, instance: Any, migration: Any
    ) -> None:
        with self.keeper.transfer.lock:
            if self.keeper.has_been_pooled:
                with _left_to_healing(f"hand server {instance.uuid} its disk"):
                    self._hand_over(context, instance, migration)
            original(context, instance, migration)

    def _hand_over(self, context: Any, instance: Any, migration: Any) -> None:
        size = None
        if not migration.is_live_migration:
            if not self.keeper.resizes_in_place:
                return
            size = healing.size_of(context, instance, self._tracker.is_bfv)
        moves.hand_over(self.keeper.placement, migration.uuid, instance.uuid, size)

    def _revert_move(self, original: Original, *args: Any, **kwargs: Any) -> Any:
        with self.keeper.transfer.lock:
            return original(*args, **kwargs)

    def _remove_host(self, original: Original, *args: Any, **kwargs: Any) -> Any:
        client = self._tracker.reportclient
        return moves.remove_host_and_its_pool(original, client, *args, **kwargs)

    def _hang_up(self, original: Original) -> None:
        """On SIGHUP nova empties its cache. Refill it now, and so find a new pool."""
        # Off the lock, an update under way fails for want of its provider.
        with provider_cache.locked():
            original()
        threading.Thread(target=self._update, name="pcicare-pool", daemon=True).start()

    def _update(self) -> None:
        with _left_to_healing("update this host's resources"):
            self._manager.update_available_resource(nova.context.get_admin_context())


def _survive_conflicts(client: Any, verb: str) -> None:
    # By way of the class, so that another driver in this process adds no layer.
    def send(*args: Any, **kwargs: Any) -> Any:
        request = functools.partial(getattr(type(client), verb), client)
        return conflicts.send(request, *args, **kwargs)

    setattr(client, verb, send)


@contextlib.contextmanager
def _left_to_healing(task: str) -> Iterator[None]:
    """A wrong count is put right later. It must not fail a move or a start."""
    try:
        yield
    except Exception:
        LOG.exception("Could not %s. A periodic task will put that right.", task)
