"""Operations that leave an operator's request in a host's ledger.

A request that could destroy data is planned first. It is then carried out only on
the drives of that plan, and only if they are as they were.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from nova_pcicare import errors, text
from nova_pcicare.devices.ledger.tables import Tables
from nova_pcicare.devices.operations.host_ledger import NOT_RUNNING, HostLedger, select
from nova_pcicare.devices.operations.reads import last_clean
from nova_pcicare.devices.rules import qualification, requests
from nova_pcicare.devices.rules.decision import Become
from nova_pcicare.devices.rules.record import Record
from nova_pcicare.devices.rules.states import State

_RULES: dict[str, Callable[..., Become]] = {
    "clean": requests.clean,
    "confirm": requests.confirm,
    "give-back": requests.give_back,
    "hold": requests.hold,
    "qualify": requests.qualify,
    "relearn": requests.relearn,
    "release": requests.release,
    "replace": requests.replace,
    "retire": requests.retire,
}
_MAX_NAME = 200

Details = Mapping[str, Any]
#: ``id``, ``by`` and ``why``.
Origin = Mapping[str, Any]


def plan(
    host: HostLedger, verb: str, device: str | None, details: Details
) -> dict[str, Any]:
    """Say what a request would do. No ``device`` means each precautionary hold."""
    with host.ledger.reading() as tables:
        records, kept = _targets(tables, verb, device)
    effects = [_effect(host, r, _step(host, verb, r, details)) for r in records]
    stay = [
        f"{record.address} must be released by name: {record.hold or record.failure}."
        for record in kept
    ]
    return {"effects": effects, "kept": stay}


def rehearse_clean(host: HostLedger, device: str) -> list[str]:
    """Say what ``device clean`` would do, and what would block it."""
    with host.ledger.reading() as tables:
        records, paused = select(tables, device), tables.paused
    lines, blockers = [], []
    for record in records:
        try:
            requests.clean(record)
        except requests.RequestRefused as refusal:
            blockers.append(str(refusal))
        if record.waiting_for and record.state in (State.DIRTY, State.IN_USE):
            blockers.append(f"It now waits for {record.waiting_for}.")
        if not record.present:
            blockers.append("Its slot is empty, or is no longer one_time_use.")
        if record.cleaner:
            lines.append(
                f"Cleaner {record.cleaner} would erase {record.address}, with no "
                "erase_delay or retry wait, and it would then be "
                f"{'retired' if record.retired else 'unreserved'}."
            )
    if paused:
        blockers.append("Erasing is paused; see 'nova-pcicare resume'.")
    if host.settings.observe_only:
        blockers.append("[pcicare] observe_only is set.")
    if not host.service_runs:
        blockers.append(f"{NOT_RUNNING}.")
    return lines + (blockers or ["Nothing in the ledger blocks it."])


def change(
    host: HostLedger,
    verb: str,
    device: str | None,
    details: Details,
    origin: Origin,
    planned: Mapping[str, Any] | None = None,
) -> Any:
    """``planned`` has each drive's ``stamp`` in the plan, by its id."""

    def write(tables: Tables, signature: str) -> Any:
        records, _ = _targets(tables, verb, device)
        if planned is not None:
            records = [record for record in records if record.drive_id in planned]
            if planned != {record.drive_id: _stamp(record) for record in records}:
                raise errors.PciCareError(
                    "A device has changed since this request was planned, so nothing "
                    "was done. Look at it again, and repeat the command."
                )
        effects = []
        with tables.changing() as drives:
            for record in records:
                step = _step(host, verb, record, details)
                drives.update(step.record, f"{step.note} {signature}")
                cleaned = {"cleaned": last_clean(tables, record)}
                effects.append(_effect(host, record, step) | cleaned)
        return {"effects": effects, "service_running": host.service_runs}

    return _once(host, origin, write)


def pause(host: HostLedger, paused: bool, origin: Origin) -> Any:
    def write(tables: Tables, signature: str) -> Any:
        note = f"erasing was {'paused' if paused else 'resumed'} {signature}"
        for record in tables.records().values() if paused != tables.paused else ():
            tables.put(record, note)
        tables.paused = paused
        return {"paused": paused}

    return _once(host, origin, write)


def held_up_by_pause(host: HostLedger) -> list[str]:
    with host.ledger.reading() as tables:
        records = tables.records().values() if tables.paused else ()
    return [r.address for r in records if r.present and _is_due(host, r)]


def _once(host: HostLedger, origin: Origin, write: Callable[[Tables, str], Any]) -> Any:
    """A broker may deliver a request twice. It then gets its first answer again."""
    request_id, operator = str(origin["id"])[:_MAX_NAME], str(origin["by"])[:_MAX_NAME]
    why = f": {requests.checked_reason(origin['why'])}" if origin["why"] else ""
    with host.ledger.writing() as tables:
        if (answer := tables.answer_to(request_id)) is None:
            answer = write(tables, f"(by {operator}{why})")
            tables.keep_answer(request_id, answer)
            tables.count_request()
    host.wake()
    return answer


def _targets(
    tables: Tables, verb: str, device: str | None
) -> tuple[list[Record], list[Record]]:
    """Return the drives to act on, and those that ``release --all`` leaves."""
    if device is not None:
        return select(tables, device, departed_too=verb == "retire"), []
    records = tables.records().values()
    kept = [r for r in records if r.hold_requested or r.state is State.QUARANTINED]
    held = [r for r in records if r.state is State.HELD and r.present and r not in kept]
    return held, kept


def _step(host: HostLedger, verb: str, record: Record, details: Details) -> Become:
    if verb not in _RULES:
        raise errors.Unsupported(
            f"Its nova-pcicare has no '{text.one_line(verb)}'. Upgrade it."
        )
    if host.remote and details.get("trust") is not None:
        raise errors.PciCareError("--trust works only on the drive's own host.")
    if host.settings.observe_only and verb in ("qualify", "give-back"):
        raise errors.PciCareError(
            f"'device {verb}' does nothing while [pcicare] observe_only is set. "
            "Switch it off."
        )
    return _RULES[verb](record, **details)


def _stamp(record: Record) -> list[Any]:
    return [record.status, record.server_uuid, record.hold]


def _is_due(host: HostLedger, record: Record) -> bool:
    dirty = record.state is State.DIRTY and not record.trust
    waits = host.settings.delay_left(record)
    return qualification.is_pending(record) or (dirty and not waits)


def _effect(host: HostLedger, before: Record, step: Become) -> dict[str, Any]:
    after = step.record
    dropped = after.drop_claim and not before.drop_claim
    erases = after.present and (dropped or _is_due(host, after))
    return {
        "drive_id": before.drive_id,
        "stamp": _stamp(before),
        "address": after.address,
        "present": after.present,
        "server_uuid": None if before.state is State.CLEAN else before.server_uuid,
        "state": after.status,
        "note": step.note,
        "erases": erases,
        "delay_cut": int(host.settings.delay_left(before)) if erases else 0,
        "was_erasing": qualification.is_erasing(before),
    }
