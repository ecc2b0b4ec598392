"""Reads the facts for a decision, each at most once and only if it is needed."""

from collections.abc import Mapping
import dataclasses
import functools
import pathlib

from nova_pcicare.cleaners.base import HostFault
from nova_pcicare.devices.host import Host, Unreachable
from nova_pcicare.devices.rules.facts import Domain, Listing, Server
from nova_pcicare.hardware import writer_lock


class DomainListing:
    """One listing of libvirt's domains, shared by all devices in a pass."""

    def __init__(self, host: Host) -> None:
        self._host = host

    @functools.cached_property
    def _outcome(self) -> Mapping[str, Domain] | Unreachable:
        try:
            return self._host.domains()
        except Unreachable as error:
            return error

    def get(self, address: str) -> Domain | None:
        if isinstance(self._outcome, Unreachable):
            raise self._outcome
        return self._outcome.get(address)


@dataclasses.dataclass
class LiveFacts:
    host: Host
    listing: Listing
    domains: DomainListing
    lock_path: pathlib.Path
    #: Only a probe can tell which drive has been plugged in.
    unidentified: bool
    #: Why the last such probe failed, if the host was at fault.
    probe_fault: HostFault | None
    paused: bool
    delay_served: float
    retry_in: float
    #: Of the drive's own server.
    after_migration: int | None = None

    @property
    def claim(self) -> str | None:
        return self.listing.claim

    @property
    def domain(self) -> Domain | None:
        return self.domains.get(self.listing.device.address)

    @functools.cached_property
    def consumers(self) -> list[str]:
        return self.host.consumers(self.listing.device.provider_uuid)

    @property
    def has_writer(self) -> bool:
        return writer_lock.has_writer(self.lock_path)

    def server(self, uuid: str | None) -> Server:
        return (
            self.host.server(uuid, self.after_migration) if uuid else Server(gone=True)
        )
