"""A server's one-time-use devices on this host, and the move that it is making."""

from __future__ import annotations

import collections
from typing import Any

from nova import objects

from nova_pcicare.devices import keeping
from nova_pcicare.devices.nova_host import claim_notes
from nova_pcicare.devices.nova_host.adapter import NovaHost
from nova_pcicare.devices.service import DeviceService


def current(host: NovaHost, instance: Any) -> list[Any]:
    """Leave out what a move has claimed for it, or has left behind."""
    rows = [
        row
        for row in host.pci_devices().values()
        if claim_notes.owner(row) == instance.uuid and host.one_time_use(row)
    ]
    requests = instance.pci_requests.requests if rows and instance.pci_requests else ()
    asked = {request.request_id for request in requests}
    return [row for row in rows if row.request_id in asked]


def kept(host: NovaHost, service: DeviceService, instance: Any) -> list[Any]:
    """Return those whose data it keeps."""
    return [
        row
        for row in (current(host, instance) if service.enforcing else ())
        if (device := host.one_time_use(row)) and service.manages(device)
        if keeping.keeps(
            instance.metadata, instance.flavor.extra_specs, device.is_storage
        )
    ]


def missing_kept(host: NovaHost, service: DeviceService, instance: Any) -> str | None:
    """Name a drive whose data it keeps, and that has left its slot."""
    if not service.enforcing:
        return None
    if (drives := service.missing_from(instance.uuid)) is not None:
        missing = [(drive.name, drive.slot.is_storage) for drive in drives]
    else:
        # Only the ledger could say what kind of device it was.
        missing = [("a device", True)] if _lacks_a_device(host, instance) else []
    for name, is_storage in missing:
        if keeping.keeps(instance.metadata, instance.flavor.extra_specs, is_storage):
            return name
    return None


def _lacks_a_device(host: NovaHost, instance: Any) -> bool:
    found = collections.Counter(
        row.request_id
        for row in host.pci_devices().values()
        if claim_notes.owner(row) == instance.uuid
        if host.libvirt.device(row.address).vendor_id
    )
    requests = instance.pci_requests.requests if instance.pci_requests else ()
    return any(r.alias_name and r.count > found[r.request_id] for r in requests)


def in_both(move: Any) -> set[int]:
    """Return the IDs of the devices that a server has before and after a move."""
    before, after = (
        {row.id for row in (move and field in move and getattr(move, field)) or ()}
        for field in ("old_pci_devices", "new_pci_devices")
    )
    return before & after


def migration_of(context: Any, server: Any) -> Any:
    number = server.migration_context.migration_id
    return objects.Migration.get_by_id_and_instance(context, number, server.uuid)


def runs(host: NovaHost, server: Any) -> bool:
    domains = host.domains().values()
    return any(domain.running and domain.uuid == server.uuid for domain in domains)
