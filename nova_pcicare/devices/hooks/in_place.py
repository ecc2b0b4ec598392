"""The claim of a resize on the server's own host, less the drives that it keeps."""

from __future__ import annotations

import collections
from collections.abc import Mapping, Sequence
import dataclasses
from typing import Any

from nova.pci import request as pci_request

from nova_pcicare.boundary.placement import Placement
from nova_pcicare.devices import keeping
from nova_pcicare.devices.hooks import kept_requests
from nova_pcicare.devices.hooks.allocated_devices import from_flavor, provider_of
from nova_pcicare.devices.host import Refused
from nova_pcicare.devices.nova_host import outage, reallocation
from nova_pcicare.devices.nova_host.adapter import NovaHost

USES = ("nova.pci.request:get_pci_requests_from_flavor(flavor, ...)",)


@dataclasses.dataclass
class InPlace:
    host: NovaHost
    #: Nova's own, of the drives that stay.
    rows: Sequence[Any]

    def fits(self, flavor: Any) -> bool:
        return kept_requests.shares(_requests_of(flavor), self._kept()) is not None

    def rest(self, requests: Sequence[Any]) -> list[Any]:
        return kept_requests.rest(self._shares(requests))

    def with_kept(self, requests: Sequence[Any]) -> list[Any]:
        """A kept drive's row names its old request, so the new one takes that ID."""
        request_of = {row.address: row.request_id for row in self.rows}
        served = []
        for request, taken in self._shares(requests):
            for old_id, count in collections.Counter(
                map(request_of.get, taken)
            ).items():
                served.append(kept_requests.with_count(request, count))
                served[-1].request_id = old_id
        return served + self.rest(requests)

    def without_spares(
        self, server_uuid: str, flavor: Any, allocations: Mapping[str, Any]
    ) -> dict[str, Any]:
        """Without our hooks, the scheduler allocates a drive for each kept one."""
        rest = self.rest(_requests_of(flavor))
        devices = set(filter(None, map(provider_of, self.host.pci_devices().values())))
        found = {u: allocations[u]["resources"] for u in devices & allocations.keys()}
        needed = sum(request.count for request in filter(from_flavor, rest))
        spares: set[str] = set()
        if sum(sum(units.values()) for units in found.values()) > needed:
            for kept in self._kept().values():
                alike = (
                    u for u in found.keys() - spares if kept.resource_class in found[u]
                )
                spares.update(sorted(alike)[:1])
            with outage.of_placement():
                placement = Placement(self.host.tracker.reportclient)
                reallocation.give_up(placement, server_uuid, spares)
        return {uuid: allocations[uuid] for uuid in allocations.keys() - spares}

    def _shares(self, requests: Sequence[Any]) -> list[tuple[Any, list[str]]]:
        if (shared := kept_requests.shares(requests, self._kept())) is None:
            raise Refused(keeping.FEWER_DRIVES.rstrip("."))
        return shared

    def _kept(self) -> dict[str, kept_requests.Kept]:
        tree = self.host.tracker.provider_tree
        found = {row.address: tree.data(provider_of(row)) for row in self.rows}
        return {
            address: kept_requests.Kept(resource_class, data.traits)
            for address, data in found.items()
            for resource_class in data.inventory
        }


def _requests_of(flavor: Any) -> list[Any]:
    return list(pci_request.get_pci_requests_from_flavor(flavor).requests)
