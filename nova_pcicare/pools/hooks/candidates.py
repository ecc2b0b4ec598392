"""Has the scheduler offer the hosts that local disks would, each with its pool."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
import copy
from typing import Any

from oslo_log import log as logging

from nova_pcicare.boundary.contract import CLIENT, Call, hook
from nova_pcicare.boundary.placement import PlacementError
from nova_pcicare.pools import pool_traits
from nova_pcicare.pools.consumers import DISK_GB, MEMORY_MB, Consumer
from nova_pcicare.pools.hooks import request_groups
from nova_pcicare.pools.placement import Placement

LOG = logging.getLogger(__name__)

Summaries = Mapping[str, Any]


USES = ("nova.scheduler.utils:ResourceRequest._limit",)


@hook(f"{CLIENT}.get_allocation_candidates(context, resources)")
def _get_candidates(call: Call) -> Any:
    if request_groups.needs_query_per_pool(call.resources):
        try:
            return _pool_by_pool(call, call.resources)
        except PlacementError as error:
            LOG.warning("Hosts on a disk pool may be left out: %s", error)
    elif request_groups.names_hosts(call.resources):
        answer = _ask(call, request_groups.with_disk_apart(call.resources))
        for mappings in (candidate["mappings"] for candidate in _candidates(answer)):
            mappings[""] = sorted(
                {*mappings[""], *mappings.pop(request_groups.DISK_GROUP)}
            )
        return answer
    return _ask(call, call.resources)


def _ask(call: Call, request: Any, pooled: bool | None = None) -> Any:
    """``pooled`` keeps only the hosts that are on a pool, or only the others."""
    answer = call(resources=request)
    offered, limit = _candidates(answer), request._limit
    kept = [c for c in offered if _is_right(Consumer.parse("", c), answer[1], pooled)]
    if len(kept) == len(offered):
        return answer
    if limit and len(offered) >= limit:
        # What we dropped has taken the places of hosts that are right.
        unlimited = copy.deepcopy(request)
        unlimited._limit = None
        answer = _ask(call, unlimited, pooled)
        kept = _candidates(answer)[:limit]
    return _with_only(kept, answer) if kept else ([], {}, answer and answer[2])


def _candidates(answer: Any) -> list[Any]:
    """Nova gives None, or three of them, when placement fails."""
    return list(answer[0] or ()) if answer else []


def _with_only(candidates: list[Any], answer: Any) -> Any:
    """The scheduler weighs every host that has a summary, with a candidate or not."""
    summaries = answer[1]
    used = {uuid for candidate in candidates for uuid in candidate["allocations"]}
    roots = {summaries[uuid]["root_provider_uuid"] for uuid in used & set(summaries)}
    kept = {u: s for u, s in summaries.items() if s["root_provider_uuid"] in roots}
    return candidates, kept, answer[2]


def _pool_by_pool(call: Call, request: Any) -> Any:
    placement = Placement(call.owner)
    pools = list(_pools_with_room(placement, request))
    answer = _ask(call, request, pooled=False)
    if not pools or not answer or answer[0] is None:
        return answer
    candidates, summaries, version = list(answer[0]), dict(answer[1]), answer[2]
    for pool in pools:
        traits = placement.traits(pool)
        if pool_traits.OVERFULL in traits and request_groups.disk_groups(request):
            continue
        if rest := request_groups.for_hosts_of(request, pool, traits):
            more = _ask(call, rest, pooled=True)
            for candidate in _candidates(more):
                candidates.append(_with_disk(candidate, request, pool))
            summaries.update(more[1] or {} if more else {})
    return candidates, summaries, version


def _pools_with_room(placement: Placement, request: Any) -> Iterator[str]:
    """In a cloud where no host has joined a pool, this is one small request."""
    joined = {
        pool_traits.pool_in([trait])
        for trait in placement.traits_in_use(pool_traits.POOL)
    }
    if joined:
        size = request.merged_resources().get(DISK_GB)
        room = {"resources": f"{DISK_GB}:{size}"} if size else {}
        for pool in placement.providers(required=pool_traits.SHARING, **room):
            if pool.uuid in joined:
                yield pool.uuid


def _with_disk(candidate: Any, request: Any, pool: str) -> Any:
    amounts, allocations = request.merged_resources(), candidate["allocations"]
    for name, group in request_groups.disk_groups(request).items():
        allocations[pool] = {"resources": {DISK_GB: amounts[DISK_GB]}}
        others = candidate["mappings"][name or ""] if len(group.resources) > 1 else []
        candidate["mappings"][name or ""] = [*others, pool]
    for part in allocations.values():
        # With group_policy=isolate, placement adds a class that is in two groups up
        # again for each of a host's candidates.
        if MEMORY_MB in part["resources"]:
            part["resources"][MEMORY_MB] = amounts[MEMORY_MB]
    return candidate


def _is_right(offered: Consumer, summaries: Summaries, pooled: bool | None) -> bool:
    """Placement pairs a host with every pool in its aggregates, joined or not."""
    used = {p for p in offered.pools if pool_traits.SHARING in summaries[p]["traits"]}
    if any(pool_traits.OVERFULL in summaries[pool]["traits"] for pool in used):
        return False
    hosts = [summaries[uuid] for uuid in offered.hosts]
    for host in hosts:
        if pool_traits.UNMOUNTED in host["traits"] or (used and _has_disk(host)):
            return False
        joined = pool_traits.pool_in(host["traits"])
        if used and joined and used != {joined}:
            return False
    return pooled is None or pooled == any(
        pool_traits.pool_in(host["traits"]) and not _has_disk(host) for host in hosts
    )


def _has_disk(summary: Mapping[str, Any]) -> bool:
    return DISK_GB in summary["resources"]
