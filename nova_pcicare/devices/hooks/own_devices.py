"""A server's one-time-use devices on this host, and the move that it is making."""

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


def misses_kept_data(service: DeviceService, instance: Any) -> bool:
    """Nova's rows do not show a drive that has left its slot."""
    return service.enforcing and any(
        keeping.keeps(instance.metadata, instance.flavor.extra_specs, slot.is_storage)
        for slot in service.missing_from(instance.uuid)
    )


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
