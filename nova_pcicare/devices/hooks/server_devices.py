"""A server's one-time-use devices, as a controller can see them in placement."""

from __future__ import annotations

from collections.abc import Iterator
import itertools
from typing import Any

from nova_pcicare.boundary.placement import Placement
from nova_pcicare.devices import keeping, traits
from nova_pcicare.devices.hooks.kept_requests import Kept


def traits_by_provider(placement: Placement, instance: Any) -> dict[str, set[str]]:
    if not instance.flavor.extra_specs.get("pci_passthrough:alias"):
        return {}
    held = placement.send("get", f"/allocations/{instance.uuid}")["allocations"]
    uuids = set(itertools.chain(held, _claimed(placement, instance)))
    found = {uuid: set(placement.part(uuid, "traits")) for uuid in uuids}
    return {
        u: found[u] for u in found if not traits.OF_ONE_TIME_USE.isdisjoint(found[u])
    }


def kept(placement: Placement, instance: Any) -> dict[str, Kept]:
    """Return those whose data it keeps, by provider."""
    return {
        uuid: Kept(resource_class, found)
        for uuid, found in traits_by_provider(placement, instance).items()
        if traits.MANAGED in found
        if keeping.keeps(
            instance.metadata, instance.flavor.extra_specs, traits.STORAGE in found
        )
        for resource_class in placement.part(uuid, "inventories")
    }


def _claimed(placement: Placement, instance: Any) -> Iterator[str]:
    """A migration may hold its allocations, and an old server may have none."""
    asked = {request.request_id for request in instance.pci_requests.requests}
    for row in instance.pci_devices or ():
        if row.request_id in asked:
            name = f"{instance.node}_{row.address.upper()}"
            yield from (provider.uuid for provider in placement.providers(name=name))
