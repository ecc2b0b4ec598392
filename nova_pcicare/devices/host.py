"""What the reconciler needs from the compute host around it."""

from collections.abc import Mapping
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
    moving: bool = False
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

    def domains(self) -> Mapping[str, Domain]:
        """Map each address to a domain that names it or a function of it."""

    def consumers(self, provider_uuid: str) -> list[str]: ...

    def server(self, uuid: str) -> Server: ...

    def reap(self) -> None:
        """Run nova's clean-up of guests whose servers are deleted."""
