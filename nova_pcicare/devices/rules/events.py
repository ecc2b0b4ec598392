"""What a change to a drive's record means to an auditor. The names are public."""

from __future__ import annotations

from collections.abc import Iterator
import enum
from typing import Any

from nova_pcicare.devices.rules.record import Record
from nova_pcicare.devices.rules.states import State

#: One record of a host's journal, as JSON.
Entry = dict[str, Any]


class Event(str, enum.Enum):
    IDENTIFIED = "identified"
    CLAIMED = "claimed"
    #: The project of a server that was found running has been looked up.
    ATTRIBUTED = "attributed"
    RELEASED = "released"
    ERASED = "erased"
    TRUST_REQUESTED = "trust_requested"
    TRUSTED = "trusted"
    HELD = "held"
    QUARANTINED = "quarantined"
    GIVEN_BACK = "given_back"
    #: A hold, a quarantine or a give-back has ended.
    LIFTED = "lifted"
    UNMANAGED = "unmanaged"
    DEPARTED = "departed"
    RETURNED = "returned"
    RETIRED = "retired"


def between(
    before: Record | None, after: Record, certificate: Entry | None = None
) -> Iterator[Entry]:
    """Yield the events that took one drive from ``before`` to ``after``."""
    old = before or Record(after.address, State.UNMANAGED, drive_id=after.drive_id)
    for event, details in _events(old, after, certificate):
        yield describe(event, after, old.status) | details


def describe(event: Event, record: Record, was: str | None) -> Entry:
    return {
        "event": event.value,
        "drive_id": record.drive_id,
        "address": record.address,
        "provider_uuid": record.provider_uuid,
        "serial": record.serial or None,
        "cleaner": record.cleaner,
        "previous_state": was,
        "state": record.status,
        "server_uuid": record.server_uuid,
        "project_id": record.project_id,
    }


def _events(
    old: Record, new: Record, certificate: Entry | None
) -> Iterator[tuple[Event, Entry]]:
    def entered(state: State) -> bool:
        return new.state is state and old.state is not state

    # Nobody answers for a device that no cleaner has ever had in its care.
    ours = new.state is not State.UNMANAGED or new.server_uuid
    if new.cleaner and new.serial and new.serial != old.serial:
        yield Event.IDENTIFIED, {}
    if ours and new.present and not old.present:
        yield Event.RETURNED, {}

    in_use = new.state is State.IN_USE
    if certificate is not None:
        yield Event.ERASED, certificate
    elif entered(State.CLEAN) or (old.trust and in_use):
        reason = old.trust or "it is new, and clean_new_devices is false"
        tenant = {"server_uuid": old.server_uuid, "project_id": old.project_id}
        yield Event.TRUSTED, tenant | {"reason": reason}
    if entered(State.IN_USE) or (in_use and new.server_uuid != old.server_uuid):
        yield Event.CLAIMED, {}
    elif entered(State.UNMANAGED):
        yield Event.UNMANAGED, {}
    elif old.state is State.IN_USE and not in_use:
        yield Event.RELEASED, {"cause": new.cause.value if new.cause else None}
    elif in_use and new.project_id and not old.project_id:
        yield Event.ATTRIBUTED, {}

    if new.trust and new.trust != old.trust:
        yield Event.TRUST_REQUESTED, {"reason": new.trust}
    if new.hold and (new.hold, new.hold_requested) != (old.hold, old.hold_requested):
        yield Event.HELD, {"reason": new.hold, "requested": new.hold_requested}
    if entered(State.QUARANTINED):
        yield Event.QUARANTINED, {"reason": new.failure}
    if new.kept_for and not old.kept_for:
        yield Event.GIVEN_BACK, {"seconds": new.given_back}
    if _is_kept(old) and not _is_kept(new) and not entered(State.IN_USE):
        yield Event.LIFTED, {}

    if ours and old.present and not new.present:
        yield Event.DEPARTED, {"unerased": new.unaccounted}
    if (new.retired, new.written_off) != (old.retired, old.written_off):
        yield Event.RETIRED, {"fate": new.retired, "written_off": new.written_off}


def _is_kept(record: Record) -> bool:
    return bool(record.hold or record.kept_for or record.state is State.QUARANTINED)
