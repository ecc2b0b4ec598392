"""What an answer is made from, whether hosts are asked or the archive is read."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple, Protocol

from nova_pcicare.devices.ledger.entries import NEVER, Query
from nova_pcicare.devices.rules.events import Entry

SERVER, UNKNOWN, UNMANAGED = "server", "unknown", "unmanaged"
NO_CLEANER = "the tenants of a device with no cleaner are not recorded"
GONE = "it has left the cloud"
TOO_OLD = "Its nova-pcicare does not say what is on its drives now. Upgrade it."


class Holding(NamedTuple):
    """A drive as its ledger has it now."""

    host: str
    chain: str | None
    drive_id: str
    address: str
    serial: str | None
    present: bool
    #: ``SERVER``, ``UNKNOWN``, ``UNMANAGED`` or ``waived``. None if it has none.
    data: str | None
    #: Its present or last tenant.
    server_uuid: str | None
    project_id: str | None
    why: str | None
    #: The ID of the certificate that its contents rest on.
    certificate: str | None


class Break(NamedTuple):
    """A time for which a host's records are missing."""

    host: str
    why: str
    since: str = ""
    until: str = NEVER
    #: Drives were in use then. Otherwise only nova's word shows who was there.
    had_tenants: bool = False
    #: Where it falls among the records, which needs no clock.
    chain: str | None = None
    position: float = 0


class Stay(NamedTuple):
    """Nova's word that a server, which may have had a device, was on a host."""

    server_uuid: str
    project_id: str
    host: str
    since: str
    until: str
    #: It ran there, with the same devices as on any other host.
    certain: bool


class GoneDrive(NamedTuple):
    """A drive of a host that has left the cloud."""

    host: str
    address: str
    #: Empty if it is not known.
    serial: str
    #: Its last tenant.
    server_uuid: str | None
    project_id: str | None
    #: No erase is on record since.
    has_data: bool
    #: When its host was seen to have gone.
    since: str
    #: What became of it, once it is retired, and who said so when and why.
    fate: str | None = None
    note: str | None = None

    @property
    def key(self) -> tuple[str, str, str]:
        return self.host, self.address, self.serial

    @property
    def name(self) -> str:
        return f"drive {self.serial}" if self.serial else "a drive of unknown serial"


class Flaws(NamedTuple):
    """The IDs of the records on which no claim may rest."""

    altered: Collection[str] = ()
    unsigned: Collection[str] = ()


class Records(Protocol):
    #: Why each of these hosts, or cells, may know more than it has said.
    silent: dict[str, str]

    def spans(self, query: Query) -> list[Entry]:
        """Return, in brief, each span of a drive's records that has a match."""

    def holdings(self, query: Query) -> Iterable[Holding]:
        """Return at least the drives that match, and all whose data is anybody's."""

    def breaks(self, visited: Collection[str]) -> list[Break]:
        """Return at least those that had tenants, and all of the ``visited`` hosts."""

    def begins(self, hosts: Collection[str]) -> tuple[str, str] | None:
        """Return when the first and the last of these hosts' records, or all, begin."""

    def stays(self, query: Query) -> list[Stay]: ...

    def gone_drives(self) -> list[GoneDrive]: ...

    def has_ended(self, chain: str) -> bool:
        """Was that ledger lost, or has its host gone?"""

    def flaws(self, entries: Iterable[Entry]) -> Flaws: ...


def holdings(host: str, present: Mapping[str, Any]) -> list[Holding]:
    """Read a host's answer, to which a later release may have added fields."""
    return [
        Holding(host, present["chain"], *(drive[name] for name in Holding._fields[2:]))
        for drive in present["drives"]
    ]


def beginning(host: str, time: str) -> Break:
    return Break(host, f"its records begin at {time}", until=time)


def has_unmanaged(present: Mapping[str, Any]) -> bool:
    return any(drive["data"] == UNMANAGED for drive in present["drives"])


def gap(host: str, entry: Entry) -> Break:
    """Read a journal's own word that it missed something."""
    why = f"some records from before {entry['time']} are missing, as {entry['reason']}"
    period = entry.get("since") or "", entry["time"]
    return Break(host, why, *period, True, entry["chain"], entry["position"])
