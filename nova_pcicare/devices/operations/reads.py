"""Operations that only read a host's ledger. Their fields are a public format."""

from __future__ import annotations

from typing import Any

from nova_pcicare import errors
from nova_pcicare.devices.ledger import certificate
from nova_pcicare.devices.ledger.tables import Tables
from nova_pcicare.devices.operations.host_ledger import HostLedger, find
from nova_pcicare.devices.rules import qualification, states
from nova_pcicare.devices.rules.contents import Erased, Unknown
from nova_pcicare.devices.rules.drive import Drive
from nova_pcicare.devices.rules.states import State
from nova_pcicare.hardware import writer_lock

MOST_ENTRIES = 100_000


def summarise(drive: Drive) -> dict[str, Any]:
    return {
        "address": drive.address,
        "state": drive.status,
        "since": certificate.timestamp(drive.since),
        "waiting_for": _waiting_for(drive),
        "present": drive.present,
        "serial": drive.serial or None,
        "server_uuid": drive.server_uuid,
        "unaccounted": drive.unaccounted,
    }


def describe(drive: Drive) -> dict[str, Any]:
    summary = summarise(drive)
    server_uuid, unaccounted = summary.pop("server_uuid"), summary.pop("unaccounted")
    stage = qualification.stage(drive)
    return summary | {
        "provider_uuid": drive.slot.provider_uuid,
        "cleaner": drive.slot.cleaner,
        "server_uuid": server_uuid,
        "project_id": drive.project_id,
        "claimed_at": drive.claimed_at,
        "cause": drive.cause.value if drive.cause else None,
        "delay_served": int(drive.delay_served),
        "hold": drive.hold.reason if drive.hold else None,
        "hold_requested": drive.held_on_request,
        "attempts": drive.attempt.failures,
        "failure": drive.attempt.failure,
        "host_fault": drive.attempt.host_fault,
        "failed_migration": drive.obstacle.failed_migration,
        "progress": drive.attempt.progress,
        "traits": list(drive.traits),
        "baseline": drive.baseline,
        "qualification": stage.value if stage else None,
        "resource_class": drive.slot.resource_class,
        "retired": drive.retirement.fate if drive.retirement else None,
        "unaccounted": unaccounted,
        "contents": Unknown.kind if drive.exposed else drive.contents.kind,
        "contents_detail": _about_contents(drive),
        "sealed": drive.seal.can_tell and drive.seal.proven,
    }


def _about_contents(drive: Drive) -> str | None:
    contents = drive.contents
    if drive.gap and drive.exposed:
        return f"{drive.gap.why}, and it has yet to be checked"
    if isinstance(contents, Unknown):
        return contents.why + ("" if contents.has_data else "; no data was found")
    if isinstance(contents, Erased) and contents.trusted:
        return f"trusted without an erase: {contents.trusted}"
    if isinstance(contents, Erased):
        return contents.certificate and f"certificate {contents.certificate}"
    return "an erase has begun" if drive.attempt.began else None


def _request(drive: Drive) -> dict[str, Any] | None:
    if drive.qualification is None:
        return None
    fields = vars(drive.qualification) | {"stage": drive.qualification.stage.value}
    return {name: value for name, value in fields.items() if value is not None}


def _waiting_for(drive: Drive) -> str | None:
    """Fill in what the service has not noted, as when it is down."""
    if drive.status == states.RETIRED and not drive.present:
        return None
    if drive.unaccounted:
        why = drive.slot.wrong_drive or "it to be back on this host"
        return f"{why}. It has left with data: if for good, run 'device retire'"
    if drive.waiting_for:
        return drive.waiting_for
    if drive.available and drive.slot.offered:
        return None
    if qualification.is_pending(drive):
        return "its qualification to end"
    if drive.hold and drive.state is State.HELD:
        return f"'nova-pcicare device release'; it is held: {drive.hold.reason}"
    return {
        State.IN_USE: "its server to leave",
        State.CLEANING: "its clean to end",
    }.get(drive.state, "nova-compute to process it")


def listed(tables: Tables) -> list[Drive]:
    departed = [drive for drive in tables.departed() if drive.unaccounted]
    return [*tables.in_slots().values(), *departed]


def row(tables: Tables, drive: Drive) -> dict[str, Any]:
    """Return a drive's line in ``device list``."""
    hold = drive.hold.reason if drive.hold else None
    kept_for = {"project_id": drive.project_id, "hold": hold}
    return summarise(drive) | kept_for | _hardware(tables, drive)


def _hardware(tables: Tables, drive: Drive) -> dict[str, Any]:
    """As last read: a drive in a guest cannot be asked."""
    proof = next(iter(tables.certificates(drive, 1)), {})
    # A relearn is the later word, unless the clean found what the baseline lacks.
    baseline = None if proof.get("unfit_reason") else drive.baseline
    # The nested fields are the nvme cleaner's.
    firmware = _nested(baseline, "state", "firmware", "running")
    wear = _nested(proof, "health", "after_clean", "percent_used")
    return {
        "model": proof.get("model"),
        "firmware": firmware if isinstance(firmware, str) else proof.get("firmware"),
        "capacity_bytes": proof.get("capacity_bytes"),
        "wear_percent": wear if isinstance(wear, int) else None,
    }


def _nested(value: Any, *keys: str) -> Any:
    for key in keys:
        if not isinstance(value, dict):
            return None
        value = value.get(key)
    return value


def list_devices(host: HostLedger) -> dict[str, Any]:
    with host.ledger.reading() as tables:
        rows = [row(tables, drive) for drive in listed(tables)]
    return {"devices": rows, "observe_only": host.settings.observe_only}


def show(host: HostLedger, device: str) -> dict[str, Any]:
    with host.ledger.reading() as tables:
        return shown(host, tables, find(tables, device))


def shown(host: HostLedger, tables: Tables, drive: Drive) -> dict[str, Any]:
    of_host = {"paused": tables.paused, "service_running": host.service_runs}
    return describe(drive) | _copy(host, drive) | _hardware(tables, drive) | of_host


def _copy(host: HostLedger, drive: Drive) -> dict[str, Any]:
    """One that is neither checked nor holds the drive's lock has failed."""
    copy, nothing = drive.copy, {"copy": None, "seconds_left": None}
    if copy and copy.checked:
        return nothing | {"copy": f"copied {copy.other_end}"}
    lock = host.settings.lock_path(drive.address)
    if not (copy and drive.state is State.IN_USE and writer_lock.is_held(lock)):
        return nothing
    times = {"progress": copy.progress, "seconds_left": copy.seconds_left}
    return {"copy": f"copying {copy.other_end}"} | times


def history(host: HostLedger, device: str, limit: int) -> dict[str, Any]:
    with host.ledger.reading() as tables:
        drive = find(tables, device)
        events = tables.events(drive, min(limit, MOST_ENTRIES))
    rows = [
        event | {"time": certificate.timestamp(event["time"])}
        for event in reversed(events)
    ]
    return {"present": drive.present, "events": rows}


def certificates(host: HostLedger, device: str, server: str | None) -> dict[str, Any]:
    """Return a drive's latest certificate, or the one after that server."""
    with host.ledger.reading() as tables:
        drive = find(tables, device)
        found = tables.certificates(drive, MOST_ENTRIES if server else 1)
    proof = next((p for p in found if server in (None, p["server_uuid"])), None)
    return {"present": drive.present, "address": drive.address, "certificate": proof}


def last_clean(tables: Tables, drive: Drive) -> list[Any]:
    """Return what tells a drive's latest clean from the next."""
    found = tables.certificates(drive, 1)
    return [proof[key] for proof in found for key in ("started_at", "duration_seconds")]


def progress(host: HostLedger, drive_id: str) -> dict[str, Any]:
    """Say how far the work on a drive is, in whichever slot it now is."""
    with host.ledger.reading() as tables:
        for drive in tables.drives().all():
            if drive.drive_id == drive_id:
                return describe(drive) | {
                    "noted_wait": drive.waiting_for,
                    "offered": drive.slot.offered and drive.available,
                    "cleaned": last_clean(tables, drive),
                    "request": _request(drive),
                    "service_running": host.service_runs,
                }
    raise errors.PciCareError("The ledger no longer has that drive.")


def locate(host: HostLedger, device: str) -> dict[str, Any]:
    with host.ledger.reading() as tables:
        drive = find(tables, device)
    return {"present": drive.present, "drive_id": drive.drive_id}


def erasing(host: HostLedger) -> list[str]:
    with host.ledger.reading() as tables:
        drives = tables.in_slots().values()
    found = [drive.address for drive in drives if qualification.is_erasing(drive)]
    if host.service_runs:
        return found
    # The record is left from a kill, which the cleaner may have outlived.
    return [at for at in found if writer_lock.is_held(host.settings.lock_path(at))]
