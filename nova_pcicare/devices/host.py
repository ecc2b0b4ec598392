"""What the reconciler needs from the compute host around it."""

from collections.abc import Collection, Iterable, Mapping
import contextlib
import dataclasses
from typing import Protocol

from nova_pcicare import errors
from nova_pcicare.cleaners.base import Device
from nova_pcicare.devices.states import Cause


class Unreachable(errors.PciCareError):
    """Libvirt, placement or the conductor did not answer. The device waits."""


@dataclasses.dataclass(frozen=True)
class Provider:
    uuid: str
    generation: int
    reserved: bool
    traits: frozenset[str] = frozenset()


@dataclasses.dataclass(frozen=True)
class Sighting:
    """A one-time-use device as nova sees it."""

    device: Device
    #: The server that has it in nova's PCI tracker.
    claim: str | None
    #: None until placement has a provider with an inventory for it.
    provider: Provider | None
    #: The server that we last gave it to, by our note in nova's database.
    last_server: str | None = None


@dataclasses.dataclass(frozen=True)
class Claim:
    """Nova's claim on a slot."""

    server_uuid: str
    #: The drive that we gave the server, by our note in nova's database.
    serial: str | None = None
    insertion: str | None = None


@dataclasses.dataclass(frozen=True)
class Presence:
    """Whether a slot has a device in it."""

    present: bool = True
    #: Stays the same for as long as the device cannot have been changed: until it
    #: is unplugged or the host restarts. None if the kernel does not say.
    insertion: str | None = None


@dataclasses.dataclass(frozen=True)
class Offer:
    """What placement should say of a device."""

    reserved: bool
    #: The traits that are ours to set.
    traits: frozenset[str] = frozenset()


@dataclasses.dataclass(frozen=True)
class Domain:
    name: str
    uuid: str
    #: False only if it is shut off.
    running: bool = True


@dataclasses.dataclass(frozen=True)
class Server:
    """What nova's database says of a server, from this host's point of view."""

    #: Why it left this host, supposing that it did.
    cause: Cause = Cause.DELETE
    project_id: str | None = None
    #: Deleted, or unknown to nova.
    gone: bool = False
    lives_here: bool = False
    #: Nova's reaper would act on its leftover guest now.
    reapable: bool = False
    #: Its latest migration, if that has not ended.
    moving: str | None = None
    #: Nova no longer works on that migration, and will never end it.
    move_died: bool = False
    #: Its latest migration, if that began here and failed half way.
    failed_migration: str | None = None
    #: The devices here that the failed migration was to move it to.
    never_reached: frozenset[str] = frozenset()


class Host(Protocol):
    """Every method may raise ``Unreachable``."""

    def locked(self) -> contextlib.AbstractContextManager[object]:
        """Exclude nova's claims and resource updates."""

    def sightings(self) -> list[Sighting]:
        """List the devices from nova's caches. Needs the lock."""

    def refresh(self, address: str) -> Sighting:
        """Read one device's provider afresh. Needs the lock."""

    def publish(self, address: str, offer: Offer) -> Provider:
        """Write to placement, after ``refresh`` and under the same lock."""

    def drop_claim(self, address: str, server_uuid: str) -> None:
        """Free a device in nova's PCI tracker. Needs the lock."""

    def claims(self) -> Mapping[str, Claim]:
        """Return the claims on all PCI slots, the empty ones too. Needs the lock."""

    def note_claim(self, address: str, claim: Claim) -> None:
        """Keep this with nova's claim, where it outlives the ledger. Needs the lock."""

    def usable_traits(self, names: Iterable[str]) -> frozenset[str]:
        """Return those that placement is known to accept. Never raises."""

    def addresses(self) -> Collection[str]:
        """List the one-time-use slots, also before nova has its PCI tracker."""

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

    def reap(self) -> None:
        """Run nova's clean-up of guests whose servers are deleted."""
