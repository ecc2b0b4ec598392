"""What nova's provider cache knows of a host and its pools, at no request."""

from collections.abc import Iterable
import copy
from typing import Any

from keystoneauth1 import exceptions as keystone_errors
from nova import exception
from nova.compute import resource_tracker
from oslo_concurrency import lockutils

from nova_pcicare.pools import pool_traits
from nova_pcicare.pools.consumers import DISK_GB


def locked() -> Any:
    """Off this lock, an update under way would write its old copy back."""
    name = resource_tracker.COMPUTE_RESOURCE_SEMAPHORE
    return lockutils.lock(name, fair=True, do_log=False)


class NovaCache:
    def __init__(self, client: Any) -> None:
        self._client = client

    def get(self, uuid: str) -> Any:
        try:
            return self._client._provider_tree.data(uuid)
        except ValueError:
            return None

    def pools_in(self, aggregates: Iterable[str]) -> set[str]:
        roots = [root.uuid for root in list(self._client._provider_tree.roots)]
        return {
            found.uuid
            for found in filter(None, map(self.get, roots))
            if pool_traits.SHARING in found.traits
            and DISK_GB in found.inventory
            and not found.aggregates.isdisjoint(aggregates)
        }

    def refill(self, context: Any, node: Any) -> bool:
        """What nova's update begins with. False if placement does not answer."""
        try:
            with locked():
                self._client.get_provider_tree_and_ensure_root(
                    context, node.uuid, name=node.hypervisor_hostname
                )
        except (exception.NovaException, keystone_errors.ClientException):
            return False
        return True

    def expire(self, uuid: str) -> None:
        self._client.invalidate_resource_provider(uuid, cacheonly=True)

    def forget(self, uuid: str) -> None:
        self._client.invalidate_resource_provider(uuid)


def reshape_own_trees(
    original: Any, context: Any, old_tree: Any, new_tree: Any, allocations: Any
) -> None:
    """Keep pools out of a reshape.

    Nova 34 empties every cached provider outside the host's tree. Older releases
    write a pool back with a generation that any other host's boot outdates.
    """
    own = {
        root.uuid
        for root in new_tree.roots
        if pool_traits.SHARING not in root.traits or "MEMORY_MB" in root.inventory
    }
    original(context, _only(old_tree, own), _only(new_tree, own), allocations)


def _only(tree: Any, roots: set[str]) -> Any:
    narrowed = copy.deepcopy(tree)
    for uuid in {root.uuid for root in narrowed.roots} - roots:
        narrowed.remove(uuid)
    return narrowed
