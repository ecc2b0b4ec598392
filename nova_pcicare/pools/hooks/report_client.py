"""Hooks on nova's placement client, for compute services and controllers alike."""

from collections.abc import Mapping
from typing import Any

import tenacity

from nova_pcicare.boundary import placement
from nova_pcicare.boundary.contract import CLIENT, Call, hook
from nova_pcicare.pools import moves
from nova_pcicare.pools.consumers import DISK_GB
from nova_pcicare.pools.placement import Placement

_LOST_A_RACE = tenacity.retry_if_result(placement.lost_a_race)


@hook(
    f"{CLIENT}.put(url, data, ...)",
    f"{CLIENT}.post(url, data, ...)",
    f"{CLIENT}.delete(url, ...)",
)
def send(call: Call) -> Any:
    """Survive a conflict on a pool's generation, which all of its hosts share.

    Placement cannot retry a write to a host and a pool, and nova does not retry
    the one that ends a move, but puts the server into ERROR. The request still
    carries its consumers' generations, so sending it again overwrites nothing.
    """
    if not call.url.startswith(("/allocations", "/reshaper")):
        return call()
    body = {"data": _pools_last(call.data)} if hasattr(call, "data") else {}
    return placement.retrying(_LOST_A_RACE, lambda: call(**body))()


@hook(
    f"{CLIENT}.remove_provider_tree_from_instance_allocation(context, "
    "consumer_uuid, root_rp_uuid)"
)
def _remove_host(call: Call) -> Any:
    """Nova takes a host's tree out of an allocation, and would leave its pool in."""
    moves.release_pool(Placement(call.owner), call.consumer_uuid, call.root_rp_uuid)
    return call()


def _pools_last(body: Any) -> Any:
    """After a conflict on the first provider, placement retries on stale usage."""
    if not isinstance(body, Mapping):
        return body
    ordered = sorted(body.items(), key=lambda item: _is_pool_allocation(item[1]))
    return {key: _pools_last(value) for key, value in ordered}


def _is_pool_allocation(part: Any) -> bool:
    return isinstance(part, Mapping) and set(part.get("resources", ())) == {DISK_GB}
