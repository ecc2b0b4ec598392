"""What a change to a drive means to an auditor. The names are public."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
import enum
from typing import Any

from nova_pcicare.devices.rules import give_back
from nova_pcicare.devices.rules.contents import Erased, ServerData, Unknown
from nova_pcicare.devices.rules.drive import Drive
from nova_pcicare.devices.rules.states import State

#: One record of a host's journal, as JSON.
Entry = dict[str, Any]


class Event(str, enum.Enum):
    IDENTIFIED = "identified"
    CLAIMED = "claimed"
    #: The project of a server that was found running has been looked up.
    ATTRIBUTED = "attributed"
    #: A migration has copied its server's data to or from it, and checked that.
    COPIED = "copied"
    RELEASED = "released"
    ERASE_BEGUN = "erase_begun"
    #: It failed, or was interrupted.
    ERASE_STOPPED = "erase_stopped"
    ERASED = "erased"
    TRUST_REQUESTED = "trust_requested"
    TRUSTED = "trusted"
    #: What is on it is no longer known.
    DISTRUSTED = "distrusted"
    #: An operator has vouched that it still has its server's data.
    CONFIRMED = "confirmed"
    HELD = "held"
    QUARANTINED = "quarantined"
    GIVEN_BACK = "given_back"
    #: A hold, a quarantine or a give-back has ended.
    LIFTED = "lifted"
    UNMANAGED = "unmanaged"
    DEPARTED = "departed"
    RETURNED = "returned"
    RETIRED = "retired"
    #: Of the host, and of no one drive: the journal has missed something.
    GAP = "gap"


def between(
    before: Drive | None, after: Drive, certificate: Entry | None = None
) -> Iterator[Entry]:
    """Yield the events that took one drive from ``before`` to ``after``."""
    old = before or Drive(after.slot, drive_id=after.drive_id)
    for event, details in _events(old, after, certificate):
        yield describe(event, after, old.status) | details


def describe(event: Event, drive: Drive, was: str | None) -> Entry:
    return {
        "event": event.value,
        "drive_id": drive.drive_id,
        "address": drive.address,
        "provider_uuid": drive.slot.provider_uuid,
        "serial": drive.serial or None,
        "cleaner": drive.slot.cleaner,
        "previous_state": was,
        "state": drive.status,
        "server_uuid": drive.server_uuid,
        "project_id": drive.project_id,
    }


def _events(
    old: Drive, new: Drive, certificate: Entry | None
) -> Iterator[tuple[Event, Entry]]:
    def entered(state: State) -> bool:
        return new.state is state and old.state is not state

    # Nobody answers for a device that no cleaner has ever had in its care.
    ours = new.state is not State.UNMANAGED or new.server_uuid
    if new.slot.cleaner and new.serial and new.serial != old.serial:
        yield Event.IDENTIFIED, {}
    if ours and new.present and not old.present:
        yield Event.RETURNED, {}

    # A fault of the host is retried each minute, for as long as it lasts.
    retried = old.attempt.host_fault
    if entered(State.CLEANING) and not retried:
        yield Event.ERASE_BEGUN, {}
    ended = old.state is State.CLEANING and new.state is not State.CLEANING
    if ended and not certificate and not (retried and new.attempt.host_fault):
        failure = new.attempt.failure
        is_new = failure and new.attempt != replace(old.attempt, progress=None)
        yield Event.ERASE_STOPPED, {"reason": failure if is_new else "it was stopped"}

    in_use, now = new.state is State.IN_USE, new.contents
    if certificate is not None:
        unused = old.copy and not old.copy.outgoing and old.cause
        yield Event.ERASED, certificate | ({"unused_copy": True} if unused else {})
    elif entered(State.CLEAN) or (old.orders.trust and in_use):
        reason = now.trusted if isinstance(now, Erased) else old.orders.trust
        tenant = {"server_uuid": old.server_uuid, "project_id": old.project_id}
        yield Event.TRUSTED, tenant | {"reason": reason}
    if entered(State.IN_USE) or (in_use and new.server_uuid != old.server_uuid):
        yield Event.CLAIMED, {}
    elif entered(State.UNMANAGED):
        yield Event.UNMANAGED, {}
    elif old.state is State.IN_USE and not in_use:
        cause = new.cause.value if new.cause else None
        yield Event.RELEASED, {"cause": cause, "data_elsewhere": bool(new.copy)}
    elif in_use and new.project_id and not old.project_id:
        yield Event.ATTRIBUTED, {}
    elif isinstance(now, ServerData) and isinstance(old.contents, Unknown) and in_use:
        yield Event.CONFIRMED, {}
    if (copy := new.copy) and copy.checked and copy != old.copy:
        other = {"host": copy.host, "serial": copy.serial or None}
        yield Event.COPIED, {"copied_to" if copy.outgoing else "copied_from": other}
    if isinstance(now, Unknown) and not isinstance(old.contents, Unknown):
        yield Event.DISTRUSTED, {"reason": now.why}

    if new.orders.trust and new.orders.trust != old.orders.trust:
        yield Event.TRUST_REQUESTED, {"reason": new.orders.trust}
    if new.hold and new.hold != old.hold:
        yield Event.HELD, {"reason": new.hold.reason, "requested": new.hold.requested}
    if entered(State.QUARANTINED):
        yield Event.QUARANTINED, {"reason": new.attempt.failure}
    if new.give_back and give_back.kept_for(new) and not give_back.kept_for(old):
        yield Event.GIVEN_BACK, {"seconds": new.give_back.seconds}
    if _is_kept(old) and not _is_kept(new) and not entered(State.IN_USE):
        yield Event.LIFTED, {}

    if ours and old.present and not new.present:
        yield Event.DEPARTED, {"unerased": new.unaccounted}
    if new.retirement != old.retirement:
        fate = new.retirement.fate if new.retirement else None
        yield Event.RETIRED, {"fate": fate, "written_off": new.written_off}


def _is_kept(drive: Drive) -> bool:
    quarantined = drive.state is State.QUARANTINED
    return bool(drive.hold or give_back.kept_for(drive) or quarantined)
