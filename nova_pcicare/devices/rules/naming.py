"""Which drives an operator means by a name."""

from __future__ import annotations

from collections.abc import Collection

from nova_pcicare.devices.rules.drive import Drive
from nova_pcicare.hardware import pci_address


def by_own_name(drives: Collection[Drive], name: str) -> list[Drive]:
    """Match a PCI address, a serial number or a provider's UUID."""
    address, typed = pci_address.parse(name), folded(name)
    matches = [
        drive
        for drive in drives
        if drive.address == address
        or (typed and typed in (folded(drive.serial), folded(drive.slot.provider_uuid)))
    ]
    # A drive that has left still remembers its slot.
    return [drive for drive in matches if drive.present] or matches


def by_server(drives: Collection[Drive], name: str) -> list[Drive]:
    typed = folded(name)
    theirs = [drive for drive in drives if typed and folded(drive.server_uuid) == typed]
    return [drive for drive in theirs if drive.contents.has_data]


def drives_to_hold(drives: Collection[Drive], name: str) -> list[Drive]:
    """Of two with one serial number, the one that is away may be meant."""
    twins = [drive for drive in drives if name and folded(drive.serial) == folded(name)]
    return twins or by_own_name(drives, name) or by_server(drives, name)


def folded(name: str | None) -> str | None:
    return name.strip().casefold() if name else None
