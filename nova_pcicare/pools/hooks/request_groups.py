"""Rewrites the scheduler's request, so that a pool's disk counts as its host's own."""

from __future__ import annotations

from collections.abc import Collection
import copy
from typing import Any

from nova_pcicare.pools import pool_traits
from nova_pcicare.pools.consumers import DISK_GB, MEMORY_MB, OF_A_HOST

_REQUEST = "nova.scheduler.utils:ResourceRequest"
USES = (f"{_REQUEST}._rg_by_id", f"{_REQUEST}._root_required")

DISK_GROUP = "_pcicare_disk"
#: Traits that never describe storage.
_OF_HOSTS_ONLY = ("COMPUTE_", "HW_CPU_")


def disk_groups(request: Any) -> dict[str | None, Any]:
    groups = request._rg_by_id
    return {name: groups[name] for name in groups if DISK_GB in groups[name].resources}


def needs_query_per_pool(request: Any) -> bool:
    """Whether no single query gives the hosts that local disks would."""
    for group in _host_groups(request):
        traits = group.required_traits | group.forbidden_traits
        if any(not trait.startswith(_OF_HOSTS_ONLY) for trait in traits):
            return True
    for name, group in disk_groups(request).items():
        # Placement serves a numbered group from one provider, and pairs a group
        # that has only a disk with just one of the pool's hosts.
        if name is not None or OF_A_HOST.isdisjoint(group.resources):
            return True
    return names_hosts(request) and request.group_policy == "isolate"


def names_hosts(request: Any) -> bool:
    """Placement applies a host or an aggregate to every provider of the group."""
    group = disk_groups(request).get(None)
    return group is not None and bool(
        group.in_tree or group.aggregates or group.forbidden_aggregates
    )


def with_disk_apart(request: Any) -> Any:
    """The disk in a group of its own, which says nothing of hosts."""
    apart = copy.deepcopy(request)
    apart.group_policy = "none"
    size = apart.get_request_group(None).resources.pop(DISK_GB)
    apart.get_request_group(DISK_GROUP).resources = {DISK_GB: size}
    return apart


def for_hosts_of(request: Any, pool: str, of_pool: Collection[str]) -> Any:
    """What is left to ask of a pool's hosts; None if the request rules the pool out."""
    rest = copy.deepcopy(request)
    rest._root_required = {*rest._root_required, pool_traits.for_pool(pool)}
    groups = _host_groups(rest)
    for group in groups:
        if not group.forbidden_traits.isdisjoint(of_pool):
            return None
        group.required_traits = group.required_traits.difference(of_pool)
    for group in disk_groups(rest).values():
        del group.resources[DISK_GB]
        if OF_A_HOST.isdisjoint(group.resources):
            # A local disk ties its group to the host's own provider. One MB of the
            # server's memory does the same, and placement adds it up again.
            lender = next(
                (g for g in groups if g.resources.get(MEMORY_MB, 0) > 1), None
            )
            if lender is None:
                return None
            lender.resources[MEMORY_MB] -= 1
            group.resources[MEMORY_MB] = 1
            rest.group_policy = rest.group_policy or "none"
    return rest


def _host_groups(request: Any) -> list[Any]:
    """The groups that the host's own provider would serve, had it a disk."""
    return [
        group
        for group in request._rg_by_id.values()
        if DISK_GB in group.resources or not OF_A_HOST.isdisjoint(group.resources)
    ]
