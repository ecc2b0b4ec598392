"""Operations that leave an operator's request in a host's ledger.

A request that could destroy data is planned first. It is then carried out only on
the drives of that plan, and only if they are as they were.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from nova_pcicare import errors
from nova_pcicare.devices.ledger.tables import Tables
from nova_pcicare.devices.operations import past_erases, targets, verbs
from nova_pcicare.devices.operations.host_ledger import NOT_RUNNING, HostLedger, select
from nova_pcicare.devices.operations.reads import last_clean
from nova_pcicare.devices.rules import qualification, requests
from nova_pcicare.devices.rules.drive import Become, Drive
from nova_pcicare.devices.rules.states import State

_MAX_NAME = 200

#: ``id``, ``by`` and ``why``.
Origin = Mapping[str, Any]


def plan(
    host: HostLedger,
    verb: str,
    device: str | None,
    details: verbs.Details,
    more_devices: Sequence[str] = (),
    where: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Say what a request would do to the named drives, or else to those that match."""
    with host.ledger.reading() as tables:
        if device is None:
            chosen = targets.matching(tables, verb, where)
        else:
            chosen = targets.named(tables, verb, [device, *more_devices])
    rule, effects = verbs.rule(host, verb, details), []
    for drive in chosen.drives:
        try:
            effects.append(_effect(host, drive, rule(drive)))
        except requests.RequestRefused as refusal:
            if device is not None:
                raise
            chosen.kept.append(str(refusal))
    return {"effects": effects, "kept": chosen.kept, "found": chosen.found}


def rehearse_clean(host: HostLedger, device: str) -> list[str]:
    """Say what ``device clean`` would do, and what would block it."""
    with host.ledger.reading() as tables:
        drives, paused = select(tables, device), tables.paused
    lines, blockers = [], []
    for drive in drives:
        try:
            requests.clean(drive)
        except requests.RequestRefused as refusal:
            blockers.append(str(refusal))
        if drive.waiting_for and drive.state in (State.DIRTY, State.IN_USE):
            blockers.append(f"It now waits for {drive.waiting_for}.")
        if not drive.present:
            blockers.append("Its slot is empty, or is no longer one_time_use.")
        if drive.slot.cleaner:
            lines.append(
                f"Cleaner {drive.slot.cleaner} would erase {drive.address}, with no "
                "erase_delay or retry wait, and it would then be "
                f"{'retired' if drive.retirement else 'unreserved'}."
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
    details: verbs.Details,
    origin: Origin,
    planned: Mapping[str, Any] | None = None,
    more_devices: Sequence[str] = (),
) -> Any:
    """``planned`` has each drive's ``stamp`` in the plan, by its id."""
    rule = verbs.rule(host, verb, details)

    def write(tables: Tables, signature: str) -> Any:
        if planned is None:
            chosen = targets.named(tables, verb, [device or "", *more_devices])
        else:
            chosen = targets.Targets(_as_planned(tables, verb, planned))
        effects = []
        with tables.changing() as ledger:
            for drive in chosen.drives:
                try:
                    step = rule(drive)
                except requests.RequestRefused as refusal:
                    # One that cannot be held must not cost the others their hold.
                    if verb != "hold" or len(chosen.drives) == 1:
                        raise
                    chosen.kept.append(str(refusal))
                    continue
                ledger.update(step.drive, f"{step.note} {signature}")
                past = past_erases.of_drive(tables, drive) if verb == "hold" else {}
                cleaned = {"cleaned": last_clean(tables, drive)}
                effects.append(_effect(host, drive, step) | past | cleaned)
        return {
            "effects": effects,
            "found": chosen.found,
            "refused": chosen.kept,
            "service_running": host.service_runs,
            "observe_only": host.settings.observe_only,
        }

    return _once(host, origin, write)


def pause(host: HostLedger, paused: bool, origin: Origin) -> Any:
    def write(tables: Tables, signature: str) -> Any:
        note = f"erasing was {'paused' if paused else 'resumed'} {signature}"
        for drive in tables.in_slots().values() if paused != tables.paused else ():
            tables.put(drive, note)
        tables.paused = paused
        return {"paused": paused}

    return _once(host, origin, write)


def held_up_by_pause(host: HostLedger) -> list[str]:
    with host.ledger.reading() as tables:
        drives = tables.in_slots().values() if tables.paused else ()
    return [r.address for r in drives if r.present and _is_due(host, r)]


def _once(host: HostLedger, origin: Origin, write: Callable[[Tables, str], Any]) -> Any:
    """A broker may deliver a request twice. It then gets its first answer again."""
    request_id, operator = str(origin["id"])[:_MAX_NAME], str(origin["by"])[:_MAX_NAME]
    why = f": {verbs.checked_reason(origin['why'])}" if origin["why"] else ""
    with host.ledger.writing() as tables:
        if (answer := tables.answer_to(request_id)) is None:
            answer = write(tables, f"(by {operator}{why})")
            tables.keep_answer(request_id, answer)
            tables.count_request()
    host.wake()
    return answer


def _as_planned(tables: Tables, verb: str, planned: Mapping[str, Any]) -> list[Drive]:
    drives = [drive for drive in tables.drives().all() if drive.drive_id in planned]
    stamps = {drive.drive_id: _stamp(drive) for drive in drives}
    # A drive whose erase has just begun needs its hold the most.
    if stamps != planned and not (verb == "hold" and stamps.keys() == planned.keys()):
        raise errors.PciCareError(
            "A device has changed since this request was planned, so nothing was "
            "done. Look at it again, and repeat the command."
        )
    return drives


def _stamp(drive: Drive) -> list[Any]:
    return [
        *(drive.status, drive.server_uuid, drive.serial, drive.present),
        drive.hold and drive.hold.reason,
        drive.retirement and drive.retirement.fate,
        drive.obstacle.failed_migration,
    ]


def _is_due(host: HostLedger, drive: Drive) -> bool:
    dirty = drive.state is State.DIRTY and not drive.orders.trust
    waits = host.settings.delay_left(drive)
    return qualification.is_pending(drive) or (dirty and not waits)


def _effect(host: HostLedger, before: Drive, step: Become) -> dict[str, Any]:
    after = step.drive
    dropped = after.orders.drop_claim and not (before.orders.drop_claim or after.hold)
    erases = after.present and (dropped or _is_due(host, after))
    delay = host.settings.delay_left(after) if after.present else 0
    on_its_way = erases or (after.present and after.state is State.DIRTY)
    has_data = before.may_have_data or before.exposed
    delay_cut = int(host.settings.delay_left(before)) if erases else 0
    was_kept = before.state in (State.HELD, State.QUARANTINED) or dropped
    return {
        "drive_id": before.drive_id,
        "stamp": _stamp(before),
        "address": after.address,
        "present": after.present,
        "server_uuid": before.server_uuid if before.contents.has_data else None,
        "serial": before.serial or None,
        "state": after.status,
        "note": step.note,
        "erases": erases,
        "erases_in": int(delay) or None,
        "gives_up_data": has_data and on_its_way,
        "was_kept": has_data and on_its_way and was_kept,
        "hold": before.hold.reason if before.hold else None,
        "ends_hold": before.held_on_request and not after.held_on_request,
        "delay_cut": delay_cut,
        "was_erasing": qualification.is_erasing(before),
    }
