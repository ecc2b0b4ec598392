"""What the reconciler needs from the compute host around it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
import contextlib
import dataclasses
from typing import Protocol

from nova_pcicare import errors
from nova_pcicare.cleaners.base import Device
from nova_pcicare.devices.left_requests import LeftRequest
from nova_pcicare.devices.rules.facts import (
    Claim,
    Domain,
    Listing,
    Offer,
    Presence,
    Provider,
    Server,
)


class Unreachable(errors.PciCareError):
    """Libvirt, placement or the conductor did not answer. The device waits."""


class Refused(errors.PciCareError):
    """A server may not have a device."""


@dataclasses.dataclass(frozen=True)
class Relocation:
    """A claim that is to follow its drive."""

    claim: Claim
    #: None if a crash has left the server without it.
    old: str | None
    new: str


@dataclasses.dataclass(frozen=True)
class Resident:
    name: str
    #: Given whether a device is storage, says if the server keeps its data.
    keeps: Callable[[bool], bool]


class Host(Protocol):
    """Every method may raise ``Unreachable``."""

    def locked(self) -> contextlib.AbstractContextManager[object]:
        """Exclude nova's claims and resource updates."""

    def listings(self) -> list[Listing]:
        """List the devices from nova's caches. Needs the lock."""

    def refresh(self, address: str) -> Listing:
        """Read one device's provider afresh. Needs the lock."""

    def publish(self, address: str, offer: Offer) -> Provider:
        """Write to placement, after ``refresh`` and under the same lock."""

    def drop_claim(self, address: str, server_uuid: str) -> None:
        """Free a device in nova's PCI tracker. Needs the lock."""

    def relocate(self, moves: Sequence[Relocation]) -> None:
        """Move claims, with their allocations and domains. Needs the lock."""

    def lacks_a_device(self, server_uuid: str) -> bool:
        """Say if a server has fewer claims here than its flavor asks for."""

    def start_tracking(self) -> None:
        """Have nova list its devices now, if it is still starting."""

    def claims(self) -> Mapping[str, Claim]:
        """Return the claims on all PCI slots, the empty ones too. Needs the lock."""

    def note_claim(self, address: str, claim: Claim) -> None:
        """Keep this with nova's claim, where it outlives the ledger. Needs the lock."""

    def left_requests(self) -> list[LeftRequest]:
        """Read what controllers have left for this host while it did not answer."""

    def withdraw(self, requests: Iterable[LeftRequest]) -> None:
        """Remove requests that are now in the ledger."""

    def usable_traits(self, names: Iterable[str]) -> frozenset[str]:
        """Return those that placement is known to accept. Never raises."""

    def addresses(self) -> Collection[str]:
        """List the one-time-use slots, also before nova has its PCI tracker."""

    def other_addresses(self) -> Collection[str]:
        """List the host's PCI devices that are not one-time-use."""

    def device_at(self, address: str) -> Device:
        """Describe what is in a slot now."""

    def presence(self, address: str) -> Presence:
        """Answer at once, and never raise. Libvirt's part is as old as ``poll``."""

    def poll(self) -> None:
        """Ask libvirt which PCI devices there are."""

    def has_service(self, host: str) -> bool:
        """Say if nova has a compute service of that name."""

    def domains(self) -> Mapping[str, Domain]:
        """Map each address to a domain that names it or a function of it."""

    def consumers(self, provider_uuid: str) -> list[str]: ...

    def server(self, uuid: str, after_migration: int | None = None) -> Server: ...

    def resident(self, uuid: str) -> Resident | None:
        """Return None unless nova has that server on this host."""

    def last_migration(self, uuid: str) -> int | None: ...

    def reap(self) -> None:
        """Run nova's clean-up of guests whose servers are deleted."""
