"""Has the scheduler send a project's next server to the drives given back to it.

Such a drive stays reserved, so a scheduler without these hooks gives it to nobody.
It gets a spare unit only while a build of its own project is being scheduled.
"""

from __future__ import annotations

import contextlib
import copy
import threading
from typing import Any

import nova.conf
from oslo_log import log as logging

from nova_pcicare.boundary.contract import CLIENT, Call, hook
from nova_pcicare.boundary.placement import Placement, PlacementError
from nova_pcicare.devices import traits
from nova_pcicare.devices.hooks import spare_unit

CONF = nova.conf.CONF
LOG = logging.getLogger(__name__)

_SCHEDULER = "nova.scheduler.manager:SchedulerManager"
USES = (
    f"{_SCHEDULER}.placement_client",
    "nova.scheduler.host_manager:HostState.allocation_candidates",
    "nova.scheduler.utils:ResourceRequest._rg_by_id",
)


class _Build(threading.local):
    #: The trait of this project's drives, and the class of each that it asks for.
    trait = ""
    drives: dict[str, str] = {}


_build = _Build()


@hook(
    f"{_SCHEDULER}.select_destinations(context, request_spec, filter_properties, "
    "spec_obj, ...)"
)
def _schedule(call: Call) -> Any:
    spec = call.spec_obj
    if CONF.pcicare.observe_only or not (spec and _is_build_with_devices(spec)):
        return call()
    placement = Placement(call.owner.placement_client)
    _build.trait, _build.drives = traits.kept_for(spec.project_id), {}
    with contextlib.ExitStack() as afterwards:
        afterwards.callback(_build.drives.clear)
        try:
            for uuid, resource_class in _kept_drives(placement, spec).items():
                afterwards.callback(spare_unit.remove, placement, uuid)
                spare_unit.add(placement, uuid)
                _build.drives[uuid] = resource_class
        except PlacementError as error:
            LOG.warning("A drive that was given back may be passed over: %s", error)
        return call()


def _is_build_with_devices(spec: Any) -> bool:
    # The conductor ties each move, and an unshelve, to the server's cell.
    wanted = spec.requested_destination if "requested_destination" in spec else None
    moving = wanted and "cell" in wanted and wanted.cell
    asks = "pci_requests" in spec and spec.pci_requests and spec.pci_requests.requests
    return bool(asks and not moving)


def _kept_drives(placement: Placement, spec: Any) -> dict[str, str]:
    in_use = placement.send("get", f"/traits?associated=true&name=in:{_build.trait}")
    if not in_use["traits"]:
        return {}
    groups = spec.requested_resources if "requested_resources" in spec else None
    asked = {name for group in groups or () for name in group.resources}
    return {
        provider.uuid: resource_class
        for provider in placement.providers(required=_build.trait)
        for resource_class in asked & set(placement.part(provider.uuid, "inventories"))
        if traits.HOLD_REQUESTED not in placement.part(provider.uuid, "traits")
    }


@hook(f"{CLIENT}.get_allocation_candidates(context, resources)")
def _get_candidates(call: Call) -> Any:
    answer = call()
    # Nova gives None, or three of them, when placement fails.
    if not (answer and answer[0]):
        return answer
    candidates, summaries, version = answer
    if best := _with_most_kept_drives(call):
        candidates, summaries = best[0] + candidates, summaries | best[1]
    # Another project's drive shows while its own build is being scheduled.
    others = {
        uuid
        for uuid, summary in summaries.items()
        if traits.GIVEN_BACK in summary["traits"] and uuid not in _build.drives
    }
    allowed = [each for each in candidates if others.isdisjoint(each["allocations"])]
    return allowed, summaries, version


def _with_most_kept_drives(call: Call) -> Any:
    """Ask for them by their trait, since placement's limit may leave them out."""
    request, best = call.resources, None
    for name, group in call.resources._rg_by_id.items():
        if name and not set(_build.drives.values()).isdisjoint(group.resources):
            narrower = copy.deepcopy(request)
            narrower._rg_by_id[name].required_traits.add(_build.trait)
            answer = call(resources=narrower)
            if answer and answer[0]:
                request, best = narrower, answer
    return best


@hook(f"{_SCHEDULER}._get_sorted_hosts(spec_obj, host_states, index)")
def _put_their_hosts_first(call: Call) -> Any:
    def kept_drives(host: Any) -> int:
        first = host.allocation_candidates[:1]
        return sum(uuid in _build.drives for c in first for uuid in c["allocations"])

    hosts = call()
    return sorted(hosts, key=kept_drives, reverse=True) if _build.drives else hosts
