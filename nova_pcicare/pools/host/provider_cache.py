"""What nova's provider cache knows of a host and its pools, at no request."""

from collections.abc import Iterable
from typing import Any

from keystoneauth1 import exceptions as keystone_errors
from nova import exception

from nova_pcicare.boundary import tracker
from nova_pcicare.boundary.contract import CLIENT
from nova_pcicare.pools import pool_traits
from nova_pcicare.pools.consumers import DISK_GB

USES = (
    "nova.compute.provider_tree:ProviderTree.roots",
    f"{CLIENT}.get_provider_tree_and_ensure_root(context, rp_uuid, name, ...)",
)


class ProviderCache:
    def __init__(self, client: Any) -> None:
        self._client = client

    def get(self, uuid: str) -> Any:
        try:
            return tracker.cached_providers(self._client).data(uuid)
        except ValueError:
            return None

    def pools_in(self, aggregates: Iterable[str]) -> set[str]:
        roots = [
            root.uuid for root in list(tracker.cached_providers(self._client).roots)
        ]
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
            with tracker.locked():
                self._client.get_provider_tree_and_ensure_root(
                    context, node.uuid, name=node.hypervisor_hostname
                )
        except (exception.NovaException, keystone_errors.ClientException):
            return False
        return True

    def expire(self, uuid: str) -> None:
        tracker.expire(self._client, uuid)

    def forget(self, uuid: str) -> None:
        tracker.forget(self._client, uuid)
