"""What nova, placement and libvirt say, as the rules take it."""

from __future__ import annotations

import dataclasses
from typing import Protocol

from nova_pcicare.cleaners.base import Device, HostFault
from nova_pcicare.devices.rules.states import Cause


@dataclasses.dataclass(frozen=True)
class Provider:
    uuid: str
    generation: int
    reserved: bool
    traits: frozenset[str] = frozenset()


@dataclasses.dataclass(frozen=True)
class Listing:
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
    #: It would have left behind data that it keeps, if the device is storage.
    misses_storage: bool = False
    #: The same, whatever the device is.
    misses_any: bool = False
    #: The IDs of its migrations that were confirmed.
    arrived: frozenset[int] = frozenset()
    #: Deleted, or unknown to nova.
    gone: bool = False
    lives_here: bool = False
    #: Its build succeeded, on whichever host.
    launched: bool = False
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


class Facts(Protocol):
    """Read on demand. One that cannot be read raises, and nothing is decided."""

    #: Only a probe can tell which drive has been plugged in.
    unidentified: bool
    #: Why the last such probe failed, if the host was at fault.
    probe_fault: HostFault | None
    #: Some reader can give the device's write counters.
    counts_writes: bool
    #: Its server's build ended before a guest could write anything.
    guest_never_ran: bool
    paused: bool
    delay_served: float
    retry_in: float

    @property
    def claim(self) -> str | None: ...
    @property
    def domain(self) -> Domain | None: ...
    @property
    def consumers(self) -> list[str]: ...
    @property
    def has_writer(self) -> bool: ...
    def server(self, uuid: str | None) -> Server: ...
    def awaits_its_claim(self, uuid: str | None) -> bool: ...
