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
from nova_pcicare.devices.rules.contents import Unknown
from nova_pcicare.devices.rules.drive import Become, Drive
from nova_pcicare.devices.rules.states import State
from nova_pcicare.hardware import pci_address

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
_ALSO_FOR_DEPARTED = ("hold", "release", "retire")
_MAX_NAME = 200

Details = Mapping[str, Any]
#: ``id``, ``by`` and ``why``.
Origin = Mapping[str, Any]


def plan(
    host: HostLedger, verb: str, device: str | None, details: Details
) -> dict[str, Any]:
    """Say what a request would do. No ``device`` means each precautionary hold."""
    with host.ledger.reading() as tables:
        drives, kept = _targets(tables, verb, device)
    effects = [_effect(host, r, _step(host, verb, r, details)) for r in drives]
    stay = [
        f"{drive.address} must be released by name: {_why_kept(drive)}."
        for drive in kept
    ]
    return {"effects": effects, "kept": stay}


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
    details: Details,
    origin: Origin,
    planned: Mapping[str, Any] | None = None,
) -> Any:
    """``planned`` has each drive's ``stamp`` in the plan, by its id."""

    def write(tables: Tables, signature: str) -> Any:
        drives, _ = _targets(tables, verb, device)
        if planned is not None:
            drives = [drive for drive in drives if drive.drive_id in planned]
            if planned != {drive.drive_id: _stamp(drive) for drive in drives}:
                raise errors.PciCareError(
                    "A device has changed since this request was planned, so nothing "
                    "was done. Look at it again, and repeat the command."
                )
        effects = []
        with tables.changing() as ledger:
            for drive in drives:
                step = _step(host, verb, drive, details)
                ledger.update(step.drive, f"{step.note} {signature}")
                cleaned = {"cleaned": last_clean(tables, drive)}
                effects.append(_effect(host, drive, step) | cleaned)
        return {
            "effects": effects,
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
) -> tuple[list[Drive], list[Drive]]:
    """Return the drives to act on, and those that ``release --all`` leaves."""
    if device is not None:
        drives = select(tables, device, departed_too=verb in _ALSO_FOR_DEPARTED)
        if verb == "retire" and pci_address.parse(device):
            _require_one_meaning(tables, *drives)
        return drives, []
    drives = list(tables.in_slots().values())
    kept = [r for r in drives if r.held_on_request or r.state is State.QUARANTINED]
    held = [r for r in drives if r.state is State.HELD and r.present and r not in kept]
    return held, kept


def _require_one_meaning(tables: Tables, in_slot: Drive) -> None:
    """An address may be meant for the drive that was pulled from it."""
    for gone in tables.departed() if in_slot.present else ():
        if gone.unaccounted and gone.address == in_slot.address:
            raise errors.PciCareError(
                f"{in_slot.address} has {in_slot.name} in it, and {gone.name} has left "
                "it with data. Give the serial number of the one that you mean."
            )


def _step(host: HostLedger, verb: str, drive: Drive, details: Details) -> Become:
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
    return _RULES[verb](drive, **details)


def _stamp(drive: Drive) -> list[Any]:
    return [drive.status, drive.server_uuid, drive.hold and drive.hold.reason]


def _why_kept(drive: Drive) -> str | None:
    return drive.hold.reason if drive.hold else drive.attempt.failure


def _is_due(host: HostLedger, drive: Drive) -> bool:
    dirty = drive.state is State.DIRTY and not drive.orders.trust
    waits = host.settings.delay_left(drive)
    return qualification.is_pending(drive) or (dirty and not waits)


def _effect(host: HostLedger, before: Drive, step: Become) -> dict[str, Any]:
    after = step.drive
    dropped = after.orders.drop_claim and not before.orders.drop_claim
    erases = after.present and (dropped or _is_due(host, after))
    unknown = isinstance(before.contents, Unknown) or before.exposed
    on_its_way = after.state is State.DIRTY and before.state is not State.CLEAN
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
        "gives_up_unknown": unknown and after.present and (erases or on_its_way),
        "delay_cut": int(host.settings.delay_left(before)) if erases else 0,
        "was_erasing": qualification.is_erasing(before),
    }
