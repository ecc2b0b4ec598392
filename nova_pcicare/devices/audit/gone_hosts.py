"""The drives of hosts that have left the cloud, which no ledger answers for."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from nova_pcicare.devices.audit.doubts import Doubt
from nova_pcicare.devices.audit.records import GoneDrive
from nova_pcicare.devices.audit.tenancies import Tenancy
from nova_pcicare.devices.ledger.entries import Query
from nova_pcicare.devices.rules.events import Event


def not_found_again(
    gone: Iterable[GoneDrive], known: Iterable[tuple[str, str, str | None]]
) -> list[GoneDrive]:
    """Leave out those that a ledger has, as after a reinstall or a change of name.

    ``known`` has the host, address and serial number of each drive that one has.
    """
    known = list(known)
    serials = {serial for _, _, serial in known if serial}
    slots = {(host, address) for host, address, _ in known}
    return [
        drive
        for drive in gone
        if (drive.serial not in serials if drive.serial else drive.key[:2] not in slots)
    ]


def account(query: Query, rows: list[Tenancy], gone: Sequence[GoneDrive]) -> None:
    """Say in ``rows`` that these drives have left, and add what only nova knows."""
    hosts = {drive.host for drive in gone}
    theirs = [row for row in rows if {row.first["host"], row.last["host"]} & hosts]
    for drive in gone:
        departure = {"written_off": bool(drive.fate), "fate": drive.fate, "gone": True}
        on_it = [row for row in theirs if _is_on(row, drive)]
        for row in on_it:
            if not row.erase and row.last["host"] == drive.host:
                row.departure = departure
        recorded = any(row.server_uuid == drive.server_uuid for row in on_it)
        if drive.has_data and not recorded and _is_asked_about(drive, query):
            claim = drive._asdict() | {"event": Event.CLAIMED.value, "time": None}
            row = Tenancy(claim, claim, drive.project_id, drive.serial or None)
            row.departure = departure
            rows.append(row)


def doubts(query: Query, gone: Sequence[GoneDrive]) -> Iterator[Doubt]:
    """Nova knows only a drive's last server, and forgets deleted ones."""
    for drive in () if query.server else gone:
        if drive.has_data and not drive.fate and query.covers(drive.serial):
            why = "it has left the cloud, and its drives are not accounted for. Run "
            why += "'nova-pcicare device retire'"
            yield Doubt(drive.host, "gone", why)


def _is_on(row: Tenancy, drive: GoneDrive) -> bool:
    if row.serial and drive.serial:
        return row.serial == drive.serial
    return bool(row.last["address"] == drive.address)


def _is_asked_about(drive: GoneDrive, query: Query) -> bool:
    theirs = query.is_about(drive.server_uuid, drive.project_id)
    return bool(drive.server_uuid) and theirs and query.covers(drive.serial)
