"""Hooks on nova's choice of PCI devices: take what placement allocated, if clean."""

from __future__ import annotations

from collections.abc import Mapping
import dataclasses
import threading
from typing import Any

from nova_pcicare.boundary import releases, tracker
from nova_pcicare.boundary.contract import PCI_STATS, PCI_TRACKER, Call, hook
from nova_pcicare.devices.hooks import allocated_devices
from nova_pcicare.devices.hooks.in_place import InPlace
from nova_pcicare.devices.nova_host.adapter import NovaHost
from nova_pcicare.devices.service import DeviceService

USES = (f"{PCI_STATS}.populate_pools_metadata_from_assigned_devices()",)


@dataclasses.dataclass
class ClaimUnderWay:
    server_uuid: str
    project_id: str | None
    allocations: Mapping[str, Any]
    #: The id of the server's latest migration, or None if it must be looked up.
    migration: int | None = None
    is_build: bool = False
    in_place: InPlace | None = None
    taken: list[Any] = dataclasses.field(default_factory=list)


@dataclasses.dataclass(eq=False)
class PciTrackerHooks(threading.local):
    host: NovaHost
    service: DeviceService
    #: Each thread has its own.
    claim: ClaimUnderWay | None = None

    @hook(f"{PCI_STATS}.support_requests(requests, ...)")
    def _test_allocated(self, call: Call) -> Any:
        return call(requests=self._tagged(call.requests))

    @hook(f"{PCI_STATS}._filter_pools(pools, request, numa_cells, rp_uuids)")
    def _hide_unclean(self, call: Call) -> Any:
        # A tagged request can reach only devices that were checked when it was tagged.
        if call.rp_uuids:
            return call()
        free = [pci_device for pool in call.pools for pci_device in pool["devices"]]
        hidden = self.service.unavailable(self.host.one_time_use_among(free))
        return call(pools=[p for p in call.pools if p.get("address") not in hidden])

    @hook(f"{PCI_TRACKER}.claim_instance(context, pci_requests, ...)")
    def _add_kept_drives(self, call: Call) -> Any:
        """Nova stores these requests and devices as the server's after the move."""
        taken = call()
        if not (in_place := self.claim and self.claim.in_place):
            return taken
        call.pci_requests.requests = in_place.with_kept(call.pci_requests.requests)
        return [*(row.obj_clone() for row in in_place.rows), *taken]

    @hook(f"{PCI_TRACKER}._claim_instance(context, pci_requests, ...)")
    def _mark_in_use(self, call: Call) -> Any:
        server_uuid = call.pci_requests.instance_uuid
        claim = self.claim or ClaimUnderWay(server_uuid, None, {})
        tagged = type(call.pci_requests)(
            instance_uuid=server_uuid, requests=self._tagged(call.pci_requests.requests)
        )
        taken = call(pci_requests=tagged)
        try:
            if devices := self.host.one_time_use_among(taken):
                migration = claim.migration
                if migration is None:
                    migration = self.host.last_migration(server_uuid)
                self.service.claim(
                    devices, server_uuid, claim.project_id, migration, claim.is_build
                )
        except Exception:
            # Nova has not listed them yet, so only a restart would free them.
            for pci_device in taken:
                call.owner._free_device(pci_device)
            raise
        claim.taken += taken
        if not releases.has_one_time_use():
            # The cache may predate an unreserve, and would hide the new reservation.
            for uuid in map(allocated_devices.provider_of, taken) if devices else ():
                tracker.expire(self.host.tracker.reportclient, uuid or "")
        return taken

    @hook(f"{PCI_TRACKER}._free_device(dev, ...)")
    def _wake(self, call: Call) -> None:
        try:
            call()
            # Or no claim would find the device until nova's next resource update.
            call.owner.stats.populate_pools_metadata_from_assigned_devices()
        finally:
            self.service.wake(call.dev.address)

    def _tagged(self, requests: list[Any]) -> list[Any]:
        if self.claim is None or not self.service.enforcing:
            return requests
        if self.claim.in_place:
            requests = self.claim.in_place.rest(requests)
        builder = self.claim.project_id if self.claim.is_build else None
        return allocated_devices.tag(
            self.host, self.service, requests, self.claim.allocations, builder
        )
