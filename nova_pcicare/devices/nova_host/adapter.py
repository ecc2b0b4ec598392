"""The reconciler's ``Host``, made of nova's resource tracker and libvirt."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
import contextlib
import dataclasses
from typing import Any

from nova import exception
from nova.objects import fields
from oslo_log import log as logging

from nova_pcicare.boundary import releases, tracker
from nova_pcicare.boundary.contract import MANAGER, PCI_TRACKER, TRACKER
from nova_pcicare.boundary.placement import Placement
from nova_pcicare.cleaners.base import Device
from nova_pcicare.devices.host import Relocation, Resident, Unreachable
from nova_pcicare.devices.left_requests import LeftRequest, among
from nova_pcicare.devices.nova_host import (
    claim_notes,
    device_spec,
    outage,
    providers,
    reallocation,
    relocation,
    servers,
)
from nova_pcicare.devices.nova_host.libvirt_view import LibvirtView
from nova_pcicare.devices.nova_host.pci_bus import PciBus
from nova_pcicare.devices.nova_host.trait_names import TraitNames
from nova_pcicare.devices.rules.facts import (
    Claim,
    Listing,
    Offer,
    Provider,
    Server,
)

LOG = logging.getLogger(__name__)

USES = (
    f"{MANAGER}._cleanup_running_deleted_instances(context)",
    f"{MANAGER}.update_available_resource(context, ...)",
    f"{PCI_TRACKER}.dev_filter",
    f"{PCI_TRACKER}.free_device(dev, instance)",
    f"{PCI_TRACKER}.pci_devs",
    f"{TRACKER}._update(context, compute_node, ...)",
    f"{TRACKER}.pci_tracker",
)

_REMOVED = (fields.PciDeviceStatus.REMOVED, fields.PciDeviceStatus.DELETED)


class NovaHost:
    def __init__(
        self,
        manager: Any,
        libvirt: LibvirtView,
        context: Any,
        addresses: Collection[str],
    ) -> None:
        self._addresses = addresses
        self._manager, self._context = manager, context
        self.tracker, self.libvirt = manager.rt, libvirt
        self._providers = providers.Providers(manager.rt.reportclient)
        # These parts of ``Host`` need no adapting.
        self.locked, self.consumers = tracker.locked, self._providers.consumers
        self.device_at, self.domains = libvirt.device, libvirt.domains
        bus = PciBus(libvirt)
        self.presence, self.poll = bus.presence, bus.poll
        self.usable_traits = TraitNames(manager.rt.reportclient).usable
        # Nova reads device_spec and lists the hardware only at start-up.
        self._devices: dict[str, Device | None] = {}
        self._provider_uuids: dict[str, str] = {}

    @property
    def node(self) -> Any:
        for node in self.tracker.compute_nodes.values():
            return node
        raise Unreachable("nova to register this compute node")

    @property
    def pci_tracker(self) -> Any:
        return self.tracker.pci_tracker

    def pci_devices(self) -> dict[str, Any]:
        """Return nova's own objects for all PCI devices, by address."""
        if self.pci_tracker is None:
            return {}
        return {
            found.address: found
            for found in self.pci_tracker.pci_devs.objects
            if found.status not in _REMOVED
        }

    def one_time_use(self, pci_device: Any) -> Device | None:
        address, pci_tracker = pci_device.address, self.pci_tracker
        if address not in self._devices:
            spec = pci_tracker.dev_filter.get_devspec(pci_device)
            leaving = address in releases.leaving_devices(pci_tracker)
            if leaving or not device_spec.is_one_time_use(spec):
                self._devices[address] = None
            # An empty slot is asked again: its class decides which cleaner it gets.
            elif (found := self.libvirt.device(address)).vendor_id:
                self._devices[address] = Device(
                    address,
                    pci_device.vendor_id,
                    pci_device.product_id,
                    found.pci_class,
                    resource_class=device_spec.resource_class(
                        spec, pci_device.vendor_id, pci_device.product_id
                    ),
                )
        return self._devices.get(address)

    def one_time_use_among(self, pci_devices: Any) -> list[Device]:
        return list(filter(None, map(self.one_time_use, pci_devices)))

    def provider_name(self, address: str) -> str:
        return f"{self.node.hypervisor_hostname}_{address.upper()}"

    def listings(self) -> list[Listing]:
        listings = self.cached_listings()
        if not all(listing.provider for listing in listings):
            # Nova empties its cache after an error, and this fills it again.
            self._update_nova()
            listings = self.cached_listings()
        if not all(listing.provider for listing in listings):
            raise Unreachable("nova to report its devices to placement")
        return listings

    def cached_listings(self) -> list[Listing]:
        found = [
            pci_device
            for pci_device in self.pci_devices().values()
            if self.one_time_use(pci_device)
        ]
        if not found:
            return []
        by_name = self._providers.uuids_by_name(self.node.uuid)
        self._provider_uuids = {
            pci_device.address: uuid
            for pci_device in found
            if (uuid := by_name.get(self.provider_name(pci_device.address)))
        }
        return [
            self._listing(pci_device, self._cached_provider(pci_device.address))
            for pci_device in found
        ]

    def refresh(self, address: str) -> Listing:
        pci_device, uuid = (
            self.pci_devices().get(address),
            self._provider_uuids.get(address),
        )
        provider = self._providers.refresh(uuid) if pci_device and uuid else None
        if provider is None:
            raise Unreachable("nova to report it to placement")
        return self._listing(pci_device, provider)

    def refresh_changed(self, addresses: Iterable[str]) -> None:
        names = map(self.provider_name, addresses)
        self._providers.refresh_changed(self.node.uuid, names)

    def publish(self, address: str, offer: Offer) -> Provider:
        return self._providers.publish(self._provider_uuids[address], offer)

    def drop_claim(self, address: str, server_uuid: str) -> None:
        pci_device = self.pci_devices()[address]
        if pci_device.instance_uuid == server_uuid:
            LOG.info(
                "Device %s is still claimed for server %s, which no longer uses it. "
                "Dropping the claim.",
                address,
                server_uuid,
            )
            self.pci_tracker.free_device(pci_device, {"uuid": server_uuid})
            # The scheduler's PCI filter reads the pools that this saves.
            self._update_nova()

    def relocate(self, moves: Sequence[Relocation]) -> None:
        """Claims go last: the need to move them brings us back after a crash."""
        rows, left = self.pci_devices(), {move.old for move in moves if move.old}
        ours = {*self._addresses, *left}
        slots: dict[str, set[str]] = {m.claim.server_uuid: set() for m in moves}
        for address, claim in self.claims().items():
            if address in ours - left and claim.server_uuid in slots:
                slots[claim.server_uuid].add(address)
        for move in moves:
            slots[move.claim.server_uuid].add(move.new)
        by_name = self._providers.uuids_by_name(self.node.uuid)

        def providers_of(addresses: Iterable[str]) -> list[str]:
            return list(
                filter(None, map(by_name.get, map(self.provider_name, addresses)))
            )

        reallocation.move(
            Placement(self.tracker.reportclient),
            providers_of(ours),
            {server: providers_of(theirs) for server, theirs in slots.items()},
        )
        self.refresh_changed(ours)
        for server, theirs in slots.items():
            self.libvirt.readdress(server, ours - theirs, theirs)
        # A slot that was filled at the start may be filled again, and keeps its row.
        empty = left.difference(self._addresses)
        relocation.move_claims(self._context, self.pci_tracker, rows, moves, empty)
        self._update_nova()

    def lacks_a_device(self, server_uuid: str) -> bool:
        rows = self.pci_devices().values()
        return bool(relocation.unmet_requests(self._context, server_uuid, rows))

    def start_tracking(self) -> None:
        if self.pci_tracker is None:
            with outage.of_nova("nova's first update of its resources"):
                self._manager.update_available_resource(self._context, startup=True)

    def claims(self) -> dict[str, Claim]:
        found = self.pci_devices().items()
        return {at: claim for at, row in found if (claim := claim_notes.current(row))}

    def note_claim(self, address: str, claim: Claim) -> None:
        claim_notes.write(self.pci_devices()[address], claim)

    def left_requests(self) -> list[LeftRequest]:
        return among(self._providers.traits_of(self.node.uuid))

    def withdraw(self, requests: Iterable[LeftRequest]) -> None:
        names = {name for request in requests for name in request.as_traits()}
        self._providers.delete_traits(self.node.uuid, names)

    def addresses(self) -> Collection[str]:
        return self._addresses

    def other_addresses(self) -> Collection[str]:
        return self.libvirt.pci_addresses().difference(self._addresses)

    def has_service(self, host: str) -> bool:
        return servers.has_compute_service(self._context, host)

    def server(self, uuid: str, after_migration: int | None = None) -> Server:
        return servers.describe(self._manager, self._context, uuid, after_migration)

    def resident(self, uuid: str) -> Resident | None:
        return servers.resident(self._context, self._manager.host, uuid)

    def last_migration(self, uuid: str) -> int | None:
        with contextlib.suppress(Unreachable):
            return servers.last_migration(self._context, uuid)
        return None

    def reap(self) -> None:
        with outage.of_nova("the removal of deleted guests"):
            # A copy, because the reaper changes its context.
            self._manager._cleanup_running_deleted_instances(self._context.elevated())

    def _update_nova(self) -> None:
        with outage.of_nova("nova's update of placement"):
            try:
                self.tracker._update(self._context, self.node)
            except exception.ResourceProviderSyncFailed as error:
                if isinstance(error.__context__, exception.ResourceProviderInUse):
                    self._blame_absent_devices()
                raise

    def _blame_absent_devices(self) -> None:
        """Each update fails while nova cannot delete the provider of one."""
        present = set(map(self.provider_name, self.pci_devices()))
        for provider in self._providers.in_tree(self.node.uuid):
            is_device = provider.name.startswith(self.provider_name(""))
            absent = is_device and provider.name not in present
            for consumer in self.consumers(provider.uuid) if absent else ():
                raise Unreachable(
                    f"the allocation of {consumer} on absent device {provider} to be "
                    "removed, since it makes nova's updates fail. Put the device back, "
                    "or run 'openstack resource provider allocation unset --provider "
                    f"{provider.uuid} {consumer}'"
                )

    def _cached_provider(self, address: str) -> Provider | None:
        uuid = self._provider_uuids.get(address)
        if uuid is None:
            return None
        # No inventory may only mean that nova failed to read it, and then the
        # device must not pass for a free one.
        return self._providers.cached(uuid) or self._providers.refresh(uuid)

    def _listing(self, pci_device: Any, provider: Provider | None) -> Listing:
        device = self._devices[pci_device.address]
        assert device is not None
        if provider:
            device = dataclasses.replace(device, provider_uuid=provider.uuid)
        claim, last = claim_notes.current(pci_device), claim_notes.last(pci_device)
        return Listing(
            device,
            claim.server_uuid if claim else None,
            provider,
            last.server_uuid if last else None,
        )
