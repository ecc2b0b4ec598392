"""Has the scheduler send a project's next server to the drives given back to it.

Such a drive stays reserved, so a scheduler without these hooks gives it to nobody.
It gets a spare unit only while a build of its own project is being scheduled.
"""

from __future__ import annotations

import collections
from collections.abc import Iterator, Sequence
import contextlib
import copy
import dataclasses
import threading
from typing import Any

from nova import exception
import nova.conf
from oslo_log import log as logging
import oslo_messaging

from nova_pcicare.boundary.contract import CLIENT, Call, hook
from nova_pcicare.boundary.placement import Placement, PlacementError
from nova_pcicare.devices import traits
from nova_pcicare.devices.nova_host import spare_unit

CONF = nova.conf.CONF
LOG = logging.getLogger(__name__)

_SCHEDULER = "nova.scheduler.manager:SchedulerManager"
USES = (
    f"{_SCHEDULER}.placement_client",
    "nova.scheduler.host_manager:HostState.allocation_candidates",
    "nova.scheduler.utils:ResourceRequest._rg_by_id",
)
#: With the drives. The last try is without them, as if none had been given back.
_TRIES = 2
_NO_HOST = (exception.NoValidHost, oslo_messaging.ExpectedException)


@dataclasses.dataclass
class _Group:
    """The drives that one deleted server left, which go to one new server."""

    trait: str
    #: The resource class of each, by its provider.
    drives: dict[str, str] = dataclasses.field(default_factory=dict)


class _Build(threading.local):
    groups: Sequence[_Group] = ()

    def kept_in(self, candidate: Any) -> set[str]:
        return {
            u for g in self.groups for u in g.drives if u in candidate["allocations"]
        }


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
    for _ in range(_TRIES):
        with _spare_units(placement, spec) as groups:
            if not groups:
                break
            # The host's own update of placement can take a spare unit away.
            with contextlib.suppress(*_NO_HOST):
                return call(spec_obj=spec.obj_clone())
    return call()


@contextlib.contextmanager
def _spare_units(placement: Placement, spec: Any) -> Iterator[Sequence[_Group]]:
    with contextlib.ExitStack() as afterwards:
        afterwards.callback(setattr, _build, "groups", ())
        try:
            for group in _groups_that_fit(placement, spec):
                for uuid in group.drives:
                    afterwards.callback(spare_unit.remove, placement, uuid)
                    spare_unit.add(placement, uuid)
                _build.groups = [*_build.groups, group]
        except PlacementError as error:
            LOG.warning("A drive that was given back may be passed over: %s", error)
        yield _build.groups


def _is_build_with_devices(spec: Any) -> bool:
    # The conductor ties each move, and an unshelve, to the server's cell.
    wanted = spec.requested_destination if "requested_destination" in spec else None
    moving = wanted and "cell" in wanted and wanted.cell
    asks = "pci_requests" in spec and spec.pci_requests and spec.pci_requests.requests
    return bool(asks and not moving)


def _groups_that_fit(placement: Placement, spec: Any) -> list[_Group]:
    """List the project's groups of which the build could take all, largest first."""
    project = traits.kept_for(spec.project_id)
    if not placement.send("get", f"/traits?associated=true&name=in:{project}")[
        "traits"
    ]:
        return []
    groups: dict[str, _Group] = {}
    held = set()
    for provider in placement.providers(required=project):
        found = placement.part(provider.uuid, "traits")
        # A host that has yet to be upgraded does not say whose its drives were.
        trait = traits.kept_from_in(found) or project
        key = provider.name.rpartition("_")[0] + trait
        for resource_class in placement.part(provider.uuid, "inventories"):
            groups.setdefault(key, _Group(trait)).drives[provider.uuid] = resource_class
        if traits.HOLD_REQUESTED in found:
            held.add(key)
    requests = spec.requested_resources if "requested_resources" in spec else None
    asked = collections.Counter(n for each in requests or () for n in each.resources)
    fitting = [
        group
        for key, group in groups.items()
        if key not in held and not collections.Counter(group.drives.values()) - asked
    ]
    return sorted(fitting, key=lambda group: -len(group.drives))


@hook(f"{CLIENT}.get_allocation_candidates(context, resources)")
def _get_candidates(call: Call) -> Any:
    answer = call()
    # Nova gives None, or three of them, when placement fails.
    if not (answer and answer[0]):
        return answer
    candidates, summaries, version = answer
    for group in reversed(_build.groups):
        if found := _with_drives_of(group, call):
            candidates, summaries = found[0] + candidates, summaries | found[1]
    # Another project's drive shows while its own build is being scheduled.
    kept = {u for u, found in summaries.items() if traits.GIVEN_BACK in found["traits"]}
    whole = [set(), *(set(group.drives) for group in _build.groups)]
    allowed = [c for c in candidates if kept.intersection(c["allocations"]) in whole]
    if not allowed and kept:
        # They may have crowded the free drives out of placement's limit.
        return _without_kept_drives(call)
    return allowed, summaries, version


def _with_drives_of(group: _Group, call: Call) -> Any:
    """Ask for them by their trait, since placement's limit may leave them out."""
    request = copy.deepcopy(call.resources)
    left = collections.Counter(group.drives.values())
    for name, wanted in request._rg_by_id.items():
        for resource_class in wanted.resources if name else ():
            if left[resource_class]:
                left[resource_class] -= 1
                wanted.required_traits.add(group.trait)
    answer = call(resources=request)
    return answer if answer and answer[0] else None


def _without_kept_drives(call: Call) -> Any:
    request = copy.deepcopy(call.resources)
    for wanted in request._rg_by_id.values():
        wanted.forbidden_traits.add(traits.GIVEN_BACK)
    return call(resources=request)


@hook(f"{_SCHEDULER}._get_sorted_hosts(spec_obj, host_states, index)")
def _put_their_hosts_first(call: Call) -> Any:
    def kept_drives(host: Any) -> int:
        return sum(len(_build.kept_in(c)) for c in host.allocation_candidates[:1])

    hosts = call()
    return sorted(hosts, key=kept_drives, reverse=True) if _build.groups else hosts
