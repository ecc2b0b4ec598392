"""Ties a claim's PCI requests to the providers that placement allocated.

Nova does so for a boot, by an ``rp_uuids`` tag. For a move it builds the
requests anew from the flavor, without the tag, and takes any matching device.
"""

from __future__ import annotations

import collections
from collections.abc import Mapping
from typing import Any

from nova import objects
from nova.compute import pci_placement_translator as translator

from nova_pcicare.boundary.contract import PCI_STATS, PCI_TRACKER, TRACKER
from nova_pcicare.devices import matching
from nova_pcicare.devices.host import Refused
from nova_pcicare.devices.nova_host.adapter import NovaHost
from nova_pcicare.devices.service import DeviceService

_TRANSLATOR = "nova.compute.pci_placement_translator"
USES = (
    f"{_TRANSLATOR}:get_resource_class(requested_name, vendor_id, product_id)",
    f"{_TRANSLATOR}:get_traits(traits_str)",
    f"{PCI_STATS}._filter_pools(pools, request, numa_cells, rp_uuids)",
    f"{PCI_STATS}.pools",
    f"{PCI_TRACKER}.stats",
    f"{TRACKER}.provider_tree",
)


def from_flavor(request: Any) -> bool:
    return bool(request.source != objects.InstancePCIRequest.NEUTRON_PORT)


def resource_class_of(request: Any) -> str:
    named = map(request.spec[0].get, ("resource_class", "vendor_id", "product_id"))
    return str(translator.get_resource_class(*named))


def traits_of(request: Any) -> set[str]:
    return set(translator.get_traits(request.spec[0].get("traits") or ""))


def provider_of(pci_device: Any) -> str | None:
    uuid: str | None = pci_device.extra_info.get("rp_uuid")
    return uuid


def tag(
    host: NovaHost,
    service: DeviceService,
    requests: list[Any],
    allocations: Mapping[str, Any],
    builder: str | None,
) -> list[Any]:
    """Return the requests, tagged. Copies, lest nova store this host's tags."""
    wanted = list(filter(from_flavor, requests))
    tracked = list(filter(provider_of, host.pci_devices().values()))
    if not wanted or not tracked:
        return requests
    if not allocations:
        raise Refused("the server's allocations could not be read from placement")
    # An evacuation's allocations also list the source's providers.
    allocated = [found for found in tracked if provider_of(found) in allocations]
    if not allocated:
        # The move was forced, or the scheduler does not ask placement for PCI.
        return requests
    devices = host.one_time_use_among(allocated)
    for address, why in service.unavailable(devices, builder).items():
        raise Refused(f"device {address} {why}")

    units = [
        uuid
        for uuid in sorted({provider_of(found) or "" for found in allocated})
        for _ in range(sum(allocations[uuid]["resources"].values()))
    ]
    if sorted(uuid for request in wanted for uuid in _tags(request)) == units:
        return requests
    slots = [request for request in wanted for _ in range(request.count)]
    shares = matching.match(
        slots, units, lambda request, uuid: _fits(host, request, uuid, allocations)
    )
    if shares is None:
        raise Refused("the PCI devices that placement allocated are not free here")
    by_request = collections.defaultdict(list)
    for request, uuid in zip(slots, shares):
        by_request[id(request)].append(uuid)
    return [
        _tagged(request, by_request[id(request)]) if from_flavor(request) else request
        for request in requests
    ]


def _tags(request: Any) -> list[str]:
    return list(filter(None, (request.spec[0].get("rp_uuids") or "").split(",")))


def _tagged(request: Any, uuids: list[str]) -> Any:
    copy = request.obj_clone()
    copy.count = len(uuids)
    copy.spec = [dict(spec, rp_uuids=",".join(uuids)) for spec in request.spec]
    return copy


def _fits(
    host: NovaHost, request: Any, uuid: str, allocations: Mapping[str, Any]
) -> bool:
    if resource_class_of(request) not in allocations[uuid]["resources"]:
        return False
    asked = traits_of(request)
    if not host.tracker.provider_tree.has_traits(uuid, asked):
        return False
    stats = host.pci_tracker.stats
    return bool(
        stats._filter_pools(stats.pools, _tagged(request, [uuid]), None, [uuid])
    )
