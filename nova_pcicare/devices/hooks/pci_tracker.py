"""Hooks on nova's choice of PCI devices: take what placement allocated, if clean."""

from collections.abc import Mapping
import dataclasses
import threading
from typing import Any

from nova_pcicare.boundary.contract import PCI_STATS, PCI_TRACKER, Original, hook
from nova_pcicare.devices.hooks import allocated_devices
from nova_pcicare.devices.nova_host.adapter import NovaHost
from nova_pcicare.devices.service import DeviceService


@dataclasses.dataclass
class ClaimUnderWay:
    server_uuid: str
    project_id: str | None
    allocations: Mapping[str, Any]
    #: The id of the server's latest migration, or None if it must be looked up.
    migration: int | None = None
    is_build: bool = False
    taken: list[Any] = dataclasses.field(default_factory=list)


@dataclasses.dataclass(eq=False)
class PciTrackerHooks(threading.local):
    host: NovaHost
    service: DeviceService
    #: Each thread has its own.
    claim: ClaimUnderWay | None = None

    @hook(f"{PCI_STATS}.support_requests")
    def _test_allocated(
        self, original: Original, requests: list[Any], *args: Any, **kwargs: Any
    ) -> Any:
        return original(self._tagged(requests), *args, **kwargs)

    @hook(f"{PCI_STATS}._filter_pools")
    def _hide_unclean(
        self,
        original: Original,
        pools: Any,
        request: Any,
        numa_cells: Any,
        rp_uuids: Any,
    ) -> Any:
        # A tagged request can reach only devices that were checked when it was tagged.
        if not rp_uuids:
            free = [pci_device for pool in pools for pci_device in pool["devices"]]
            hidden = self.service.unavailable(self.host.one_time_use_among(free))
            pools = [pool for pool in pools if pool.get("address") not in hidden]
        return original(pools, request, numa_cells, rp_uuids)

    @hook(f"{PCI_TRACKER}._claim_instance")
    def _mark_in_use(
        self,
        original: Original,
        context: Any,
        pci_requests: Any,
        instance_numa_topology: Any,
    ) -> Any:
        server_uuid = pci_requests.instance_uuid
        claim = self.claim or ClaimUnderWay(server_uuid, None, {})
        tagged = type(pci_requests)(
            instance_uuid=server_uuid, requests=self._tagged(pci_requests.requests)
        )
        taken = original(context, tagged, instance_numa_topology)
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
                original.__self__._free_device(pci_device)
            raise
        claim.taken += taken
        return taken

    @hook(f"{PCI_TRACKER}._free_device")
    def _wake(self, original: Original, dev: Any, *args: Any, **kwargs: Any) -> None:
        try:
            original(dev, *args, **kwargs)
        finally:
            self.service.wake(dev.address)

    def _tagged(self, requests: list[Any]) -> list[Any]:
        if self.claim is None or not self.service.enforcing:
            return requests
        allocations = self.claim.allocations
        return allocated_devices.tag(self.host, self.service, requests, allocations)
