"""Operations that only read a host's ledger. Their fields are a public format."""

from __future__ import annotations

from typing import Any

from nova_pcicare import errors
from nova_pcicare.devices.ledger.tables import Tables
from nova_pcicare.devices.operations.host_ledger import HostLedger, find
from nova_pcicare.devices.rules import certificate, qualification, states
from nova_pcicare.devices.rules.record import Record
from nova_pcicare.devices.rules.states import State
from nova_pcicare.hardware import writer_lock

MOST_ENTRIES = 100_000


def summarise(record: Record) -> dict[str, Any]:
    return {
        "address": record.address,
        "state": record.status,
        "since": certificate.timestamp(record.since),
        "waiting_for": _waiting_for(record),
        "present": record.present,
        "serial": record.serial or None,
        "server_uuid": record.server_uuid,
        "unaccounted": record.unaccounted,
    }


def describe(record: Record) -> dict[str, Any]:
    summary = summarise(record)
    server_uuid, unaccounted = summary.pop("server_uuid"), summary.pop("unaccounted")
    return summary | {
        "provider_uuid": record.provider_uuid,
        "cleaner": record.cleaner,
        "server_uuid": server_uuid,
        "project_id": record.project_id,
        "claimed_at": record.claimed_at,
        "cause": record.cause.value if record.cause else None,
        "delay_served": int(record.delay_served),
        "hold": record.hold,
        "hold_requested": record.hold_requested,
        "attempts": record.attempts,
        "failure": record.failure,
        "host_fault": record.host_fault,
        "failed_migration": record.failed_migration,
        "progress": record.progress,
        "traits": list(record.traits),
        "baseline": record.baseline,
        "qualification": qualification.stage(record),
        "resource_class": record.resource_class,
        "retired": record.retired,
        "unaccounted": unaccounted,
    }


def _waiting_for(record: Record) -> str | None:
    """Fill in what the service has not noted, as when it is down."""
    if record.status == states.RETIRED and not record.present:
        return None
    if record.unaccounted:
        why = record.wrong_drive or "it to be back on this host"
        return f"{why}. It has left with data: if for good, run 'device retire'"
    if record.waiting_for:
        return record.waiting_for
    if record.available and record.offered:
        return None
    if qualification.is_pending(record):
        return "its qualification to end"
    return {
        State.IN_USE: "its server to leave",
        State.CLEANING: "its clean to end",
        State.HELD: f"'nova-pcicare device release'; it is held: {record.hold}",
    }.get(record.state, "nova-compute to process it")


def list_devices(host: HostLedger) -> dict[str, Any]:
    with host.ledger.reading() as tables:
        records = [*tables.records().values()]
        records += [record for record in tables.departed() if record.unaccounted]
    rows = list(map(summarise, records))
    return {"devices": rows, "observe_only": host.settings.observe_only}


def show(host: HostLedger, device: str) -> dict[str, Any]:
    with host.ledger.reading() as tables:
        row = describe(find(tables, device)) | {"paused": tables.paused}
    return row | {"service_running": host.service_runs}


def history(host: HostLedger, device: str, limit: int) -> dict[str, Any]:
    with host.ledger.reading() as tables:
        record = find(tables, device)
        events = tables.events(record, min(limit, MOST_ENTRIES))
    rows = [
        event | {"time": certificate.timestamp(event["time"])}
        for event in reversed(events)
    ]
    return {"present": record.present, "events": rows}


def certificates(host: HostLedger, device: str, server: str | None) -> dict[str, Any]:
    """Return a drive's latest certificate, or the one after that server."""
    with host.ledger.reading() as tables:
        record = find(tables, device)
        found = tables.certificates(record, MOST_ENTRIES if server else 1)
    proof = next((p for p in found if server in (None, p["server_uuid"])), None)
    return {"present": record.present, "address": record.address, "certificate": proof}


def last_clean(tables: Tables, record: Record) -> list[Any]:
    """Return what tells a drive's latest clean from the next."""
    found = tables.certificates(record, 1)
    return [proof[key] for proof in found for key in ("started_at", "duration_seconds")]


def progress(host: HostLedger, drive_id: str) -> dict[str, Any]:
    """Say how far the work on a drive is, in whichever slot it now is."""
    with host.ledger.reading() as tables:
        for record in tables.drives().all():
            if record.drive_id == drive_id:
                return describe(record) | {
                    "noted_wait": record.waiting_for,
                    "offered": record.offered and record.available,
                    "cleaned": last_clean(tables, record),
                    "request": qualification.stage(record) and record.qualification,
                    "service_running": host.service_runs,
                }
    raise errors.PciCareError("The ledger no longer has that drive.")


def locate(host: HostLedger, device: str) -> dict[str, Any]:
    with host.ledger.reading() as tables:
        record = find(tables, device)
    return {"present": record.present, "drive_id": record.drive_id}


def erasing(host: HostLedger) -> list[str]:
    with host.ledger.reading() as tables:
        records = tables.records().values()
    found = [record.address for record in records if qualification.is_erasing(record)]
    if host.service_runs:
        return found
    # The record is left from a kill, which the cleaner may have outlived.
    return [at for at in found if writer_lock.is_held(host.settings.lock_path(at))]
