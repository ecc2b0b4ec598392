"""A scheduler hook that offers each host with the provider that holds its disks."""

from collections.abc import Callable, Mapping
import copy
from typing import Any

from nova_pcicare.storage import marks, nova_contract
from nova_pcicare.storage.consumers import DISK_GB, Consumer

_DISK_GROUP = "_pcicare_disk"


def _get_candidates(
    nova_get: Callable[..., Any], client: Any, context: Any, resources: Any
) -> Any:
    def ask(request: Any) -> Any:
        return _on_right_providers(nova_get(client, context, request))

    # Placement applies a named host (in_tree), a zone or a tenant's aggregate
    # (member_of) to every provider of a group, which shuts the pool out.
    group = resources._rg_by_id.get(None)
    restricted = group is not None and (group.in_tree or group.aggregates)
    if not restricted or DISK_GB not in group.resources or len(group.resources) == 1:
        return ask(resources)
    apart = _with_disk_apart(resources)
    if group.in_tree:
        return _first_with_candidates(ask, resources, apart)
    if apart.group_policy == "isolate":
        # Now the disk cannot be on a host that serves another numbered group.
        return _joined(ask(resources), ask(apart))
    # Only nova's own request finds a required trait on the pool.
    return _first_with_candidates(ask, apart, resources)


def _with_disk_apart(resources: Any) -> Any:
    request = copy.deepcopy(resources)
    if request.get_num_of_suffixed_groups() < 2 or not request.group_policy:
        request.group_policy = "none"
    rest, disk = request.get_request_group(None), request.get_request_group(_DISK_GROUP)
    disk.resources = {DISK_GB: rest.resources.pop(DISK_GB)}
    disk.forbidden_traits = set(rest.forbidden_traits)
    disk.forbidden_aggregates = set(rest.forbidden_aggregates)
    return request


def _first_with_candidates(ask: Callable[[Any], Any], first: Any, second: Any) -> Any:
    answer = ask(first)
    return ask(second) if _answered(answer) and not answer[0] else answer


def _joined(first: Any, second: Any) -> Any:
    if not _answered(first) or not _answered(second):
        return first
    more = [candidate for candidate in second[0] if candidate not in first[0]]
    return first[0] + more, first[1] | second[1], first[2]


def _answered(answer: Any) -> bool:
    return answer is not None and answer[0] is not None


def _on_right_providers(answer: Any) -> Any:
    if not _answered(answer):
        return answer
    candidates, summaries, version = answer
    for candidate in candidates:
        mappings = candidate.get("mappings", {})
        if disk := mappings.pop(_DISK_GROUP, None):
            mappings[""] = sorted({*mappings.get("", ()), *disk})
    pools = {uuid for uuid in summaries if marks.SHARING in summaries[uuid]["traits"]}
    if pools:
        candidates = [c for c in candidates if _is_right(c, summaries, pools)]
    return candidates, summaries, version


def _is_right(candidate: Any, summaries: Mapping[str, Any], pools: set[str]) -> bool:
    """Placement pairs a host with every pool in its aggregates, joined or not."""
    offered = Consumer.parse("", candidate)
    used = offered.pools & pools
    for host in (summaries[uuid] for uuid in offered.hosts if used):
        if host["resources"].get(DISK_GB, {}).get("capacity"):
            return False
        joined = marks.pool_in(host["traits"])
        if joined and used != {joined}:
            return False
    return True


HOOKS = {nova_contract.GET_CANDIDATES: _get_candidates}
