"""Operations that read a host's journal."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from nova_pcicare import errors
from nova_pcicare.devices.ledger import signing
from nova_pcicare.devices.ledger.entries import Query
from nova_pcicare.devices.ledger.journal import Link
from nova_pcicare.devices.ledger.tables import Tables
from nova_pcicare.devices.operations import capacity, reads
from nova_pcicare.devices.operations.host_ledger import NOT_RUNNING, HostLedger
from nova_pcicare.devices.rules.contents import Erased, ServerData, Unknown
from nova_pcicare.devices.rules.drive import Drive
from nova_pcicare.devices.rules.events import Entry

#: Claims wait while the ledger is read, and a controller holds every host's answer.
MOST_FOR_AN_AUDIT = 10_000
PAGE_ENTRIES, PAGE_BYTES = 250, 256 << 10


def spans(host: HostLedger, query: Mapping[str, Any]) -> dict[str, Any]:
    with host.ledger.reading() as tables:
        found = tables.journal.spans(Query(**query), MOST_FOR_AN_AUDIT)
        return {
            "entries": found,
            "pruned": tables.pruned,
            "present": _present(host, tables),
        }


def page(host: HostLedger, after: Sequence[Any] | None) -> dict[str, Any]:
    """Return the entries after that one, or the oldest if this ledger lacks it."""
    with host.ledger.reading() as tables:
        link = Link(*after) if after else None
        start = link.sequence if link and tables.journal.has(link) else 0
        rows = tables.journal.after(start, PAGE_ENTRIES)
        head, pruned = tables.journal.head(), tables.pruned
        now = _present(host, tables)
    sent, size = [], 0
    for row in rows:
        sent.append(row)
        if (size := size + len(row.text)) > PAGE_BYTES:
            break
    return {
        "entries": sent,
        "found": start > 0,
        "more": bool(sent) and sent[-1].link != head,
        "head": head,
        "pruned": pruned,
        "present": now,
    }


def entry(host: HostLedger, entry_id: str) -> Entry | None:
    with host.ledger.reading() as tables:
        return tables.journal.with_id(entry_id)


def entries(host: HostLedger, positions: Sequence[int]) -> list[Entry]:
    """Return those of these entries that the journal still has."""
    with host.ledger.reading() as tables:
        return [entry for _, entry in tables.journal.each_at(positions[:PAGE_ENTRIES])]


def present(host: HostLedger) -> dict[str, Any]:
    with host.ledger.reading() as tables:
        return _present(host, tables)


def listing(host: HostLedger) -> dict[str, Any]:
    """Answer ``list``, ``capacity`` and each drive's ``show``, for the archive."""
    with host.ledger.reading() as tables:
        shown = [reads.shown(host, tables, drive) for drive in tables.drives().all()]
    devices, counted = reads.list_devices(host), capacity.count(host)
    return {"list": devices, "capacity": counted, "shown": shown}


def public_key(host: HostLedger) -> str:
    if key := host.ledger.key.load():
        return signing.public_key(key)
    raise errors.PciCareError(
        f"{host.ledger.key.trouble} Nova-compute makes the key with its first record, "
        "and only nova's user and root can read it."
    )


def _present(host: HostLedger, tables: Tables) -> dict[str, Any]:
    """Say what is on the drives now, and for which times the journal can speak."""
    head = tables.journal.head()
    unchecked = None if host.is_checked() else "its ledger had yet to be checked"
    return {
        "unchecked": unchecked if host.service_runs else NOT_RUNNING,
        "chain": head.chain if head else None,
        "begins": tables.journal.time_after(tables.pruned),
        "gaps": tables.journal.gaps(head.chain) if head else [],
        "drives": list(map(_holding, tables.drives().all())),
    }


def _holding(drive: Drive) -> dict[str, Any]:
    contents, (data, why) = drive.contents, _data_on(drive)
    return {
        "drive_id": drive.drive_id,
        "address": drive.address,
        "serial": drive.serial or None,
        "present": drive.present,
        "data": data,
        "why": why,
        "server_uuid": drive.server_uuid,
        "project_id": drive.project_id,
        "certificate": contents.certificate if isinstance(contents, Erased) else None,
    }


def _data_on(drive: Drive) -> tuple[str | None, str | None]:
    contents, gap = drive.contents, drive.gap
    if drive.present and not drive.slot.cleaner:
        return "unmanaged", "has no cleaner"
    if drive.retirement and drive.written_off:
        return "waived", f"was retired with data on it: {drive.retirement.fate}"
    if isinstance(contents, Unknown) and contents.has_data:
        return Unknown.kind, contents.why
    if gap and gap.wanted:
        return Unknown.kind, gap.why
    if isinstance(contents, ServerData):
        return ServerData.kind, None
    if gap and drive.exposed and drive.present:
        return Unknown.kind, f"{gap.why}, and it has yet to be checked"
    if isinstance(contents, Erased) and contents.trusted:
        return "waived", f"was offered without an erase: {contents.trusted}"
    return None, None
