"""What operators can ask for. Each request only changes a record.

The reconciler acts on it later, under the same rules as on any other.
"""

from __future__ import annotations

from collections.abc import Sequence
import time

from nova_pcicare import errors
from nova_pcicare.devices.rules import qualification, reservations
from nova_pcicare.devices.rules.decision import Become
from nova_pcicare.devices.rules.record import Inspect, Record
from nova_pcicare.devices.rules.states import State

MAX_REASON = 500
#: Of a working drive, and then those of one that has left.
WITHDRAWN = "withdrawn"
FATES = (WITHDRAWN, "destroyed", "returned", "lost", "moved")
LONGEST_GIVE_BACK = 90 * 86400


class RequestRefused(errors.PciCareError):
    pass


def hold(record: Record, reason: str) -> Become:
    _check_managed(record)
    return reservations.hold(record, checked_reason(reason), requested=True)


def release(record: Record, trust: str | None = None) -> Become:
    """End a hold or a quarantine, or drop the claim of a failed migration."""
    _check_managed(record)
    if trust is not None:
        return _trust(record, checked_reason(trust))
    if record.retired and not record.hold and record.state is not State.QUARANTINED:
        back = record.changed(retired=None, written_off=False, waiting_for=None)
        return Become(back, "its retirement was undone")
    if record.state in (State.HELD, State.QUARANTINED):
        return Become(_freed(record), "released, to be cleaned")
    if record.hold:
        lifted = record.changed(hold=None, hold_requested=False)
        return Become(lifted, "its hold was lifted")
    if record.failed_migration:
        note = f"released from failed migration {record.failed_migration}"
        return Become(record.changed(drop_claim=True, skip_delay=True), note)
    raise RequestRefused(
        f"Device {record.address} is {record.state.value}, with no hold, quarantine "
        "or failed migration to release it from. 'nova-pcicare device show' says "
        "what it waits for."
    )


def clean(record: Record) -> Become:
    """Clean a device without delay, or once more."""
    _check_managed(record)
    if record.state is State.CLEANING:
        return Become(record, "a clean was requested while one was running")
    if record.state in (State.CLEAN, State.DIRTY):
        dropped = dict.fromkeys(("failure", "host_fault", "trust", "given_back"))
        due = record.moved(State.DIRTY, skip_delay=True, **dropped)
        return Become(due, "a clean was requested")
    if record.state is State.IN_USE:
        raise RequestRefused(
            f"Device {record.address} is in use by server {record.server_uuid}. "
            "It will be cleaned when that server and its libvirt domain are gone."
        )
    raise RequestRefused(
        f"Device {record.address} is {record.state.value}: "
        f"{record.hold or record.failure}. To have it erased, run "
        f"'nova-pcicare device release {record.address}'."
    )


def give_back(record: Record, seconds: int) -> Become:
    """Keep a released drive, unerased, for the next server of its last project."""
    _check_managed(record)
    address = record.address
    if not 0 < seconds <= LONGEST_GIVE_BACK:
        raise RequestRefused(f"Give --for a time of up to {LONGEST_GIVE_BACK} seconds.")
    if record.state not in (State.DIRTY, State.HELD) or record.retired:
        raise RequestRefused(
            f"Device {address} is {record.status}. Only a dirty or held drive that is "
            "not being retired can be given back."
        )
    if not (record.intact and record.project_id):
        raise RequestRefused(
            f"Device {address} is not known to hold just what its last server left: "
            "an erase began, or it was out of the ledger's sight. Run 'nova-pcicare "
            f"device hold {address}', and copy any data off on the host."
        )
    if not record.present or record.doubt or record.other_claim:
        raise RequestRefused(
            f"Device {address} must be in its slot and identified. See 'nova-pcicare "
            f"device show {address}'."
        )
    kept = _freed(record).changed(
        given_back=seconds, since=time.time(), delay_served=0, trust=None
    )
    note = f"given back to project {record.project_id}, for up to {seconds} s"
    return Become(kept, note)


def retire(record: Record, fate: str | None) -> Become:
    """Account for a drive that has left, or withdraw one after a last erase."""
    if fate not in (None, *FATES):
        raise RequestRefused(f"Give --as one of: {', '.join(FATES)}.")
    if not record.present:
        if fate in (None, WITHDRAWN):
            raise RequestRefused(
                f"{record.name.capitalize()} has left {record.address}. Say what "
                f"became of it, with --as one of: {', '.join(FATES[1:])}."
            )
        dirty = record.state is not State.CLEAN
        gone = record.changed(retired=fate, written_off=dirty)
        return Become(gone, f"retired as {fate}" + ", NOT erased" * dirty)
    _check_managed(record)
    if fate in ("lost", "moved"):
        raise RequestRefused(
            f"Device {record.address} is in its slot, so it is not {fate}. Name a "
            "drive that has left by its serial number, or leave out --as."
        )
    fate = fate or WITHDRAWN
    if record.retired:
        return Become(record.changed(retired=fate), f"retired as {fate}")
    if record.state is State.IN_USE:
        note = f"to be retired as {fate}, once its server has left and it is erased"
        return Become(record.changed(retired=fate, given_back=None), note)
    due = record if record.state is State.CLEANING else _freed(record)
    note = f"to be retired as {fate}, after a last erase"
    return Become(due.changed(retired=fate, trust=None, replacing=None), note)


def relearn(record: Record) -> Become:
    _check_managed(record)
    if record.state not in (State.CLEAN, State.HELD, State.QUARANTINED):
        raise RequestRefused(
            f"Device {record.address} is {record.state.value}, so its layout may be "
            "a tenant's. Once it is clean, hold it, set it up and run relearn again."
        )
    if qualification.is_pending(record):
        raise RequestRefused(
            f"Device {record.address} is being qualified, so its layout is not its "
            "own. Run relearn when that has ended."
        )
    if record.state is State.QUARANTINED and record.inspect is Inspect.FIRST:
        raise RequestRefused(
            f"Device {record.address} has not been searched for data yet. Release it "
            "to have that tried again."
        )
    reason = record.failure if record.state is State.QUARANTINED else None
    asked = record.changed(inspect=Inspect.LAYOUT, failure=reason)
    return Become(asked, "a new baseline was requested")


def require_qualifiable(record: Record) -> None:
    _check_managed(record)
    address = record.address
    if not record.hold or record.state not in (State.HELD, State.QUARANTINED):
        raise RequestRefused(
            f"Device {address} is {record.state.value}. Only a held drive without a "
            f"server can be qualified: run 'nova-pcicare device hold {address}'."
        )
    if not record.serial or record.doubt or record.other_claim or not record.present:
        raise RequestRefused(
            f"Device {address} must be an NVMe drive that is in its slot, and known by "
            f"its serial number. See 'nova-pcicare device show {address}'."
        )


def qualify(
    record: Record, serial: str, methods: Sequence[str], recreate: bool
) -> Become:
    """``serial`` is the operator's confirmation that this drive's data may go."""
    require_qualifiable(record)
    if serial.strip().casefold() != (record.serial or "").strip().casefold():
        raise RequestRefused(
            f"That is not the serial number of {record.address}, which has "
            f"{record.name}. Nothing was done."
        )
    # A quarantined drive that is held as well stays reserved by its hold.
    held = record.moved(State.DIRTY, attempts=0)
    asked = qualification.asked(held, methods, recreate)
    return Become(asked, "a qualification, which destroys its data, was requested")


def replace(record: Record, trust: str | None = None) -> Become:
    """Give the server that claims a slot the drive that is now in it."""
    _check_managed(record)
    address, server = record.address, record.other_claim
    if not record.present:
        raise RequestRefused(f"Slot {address} is empty. Put a drive in it first.")
    if server is None:
        raise RequestRefused(
            f"No server is missing its drive in slot {address}. If you have just "
            "changed its drive, wait a few seconds for nova-compute to detect it."
        )
    if record.state is State.IN_USE:
        raise RequestRefused(
            f"Slot {address} has {record.name} in it, with the data of server "
            f"{record.server_uuid}. Put it back in {record.claimed_at}, and another "
            "drive here."
        )
    if record.hold_requested or record.retired or qualification.is_erasing(record):
        raise RequestRefused(
            f"Slot {address} has {record.name} in it, which is {record.status}. "
            f"See 'nova-pcicare device show {address}'."
        )
    note = f"to replace the drive of server {server}, "
    if trust is None:
        note += "after an erase"
    else:
        trust = checked_reason(trust)
        note += f"without an erase: {trust}"
    return Become(_freed(record).changed(replacing=server, trust=trust), note)


def confirm(record: Record, reason: str) -> Become:
    """Take the operator's word that the drive in a slot is the one on record."""
    if not record.doubt:
        raise RequestRefused(
            f"The drive in slot {record.address} needs no confirmation. "
            "'nova-pcicare device show' says what it waits for."
        )
    confirmed = record.changed(
        doubt=None,
        waiting_for=None,
        insertion=record.doubted_insertion,
        # With no insertion to tie it to, only its address identifies it.
        serial=record.serial if record.doubted_insertion else None,
        identified=False,
    )
    if record.state is State.CLEAN:
        # Looking costs little, and a wrong word would give away a tenant's data.
        confirmed = confirmed.moved(State.DIRTY, inspect=Inspect.FIRST)
    return Become(confirmed, f"confirmed to be {record.name}: {checked_reason(reason)}")


def _trust(record: Record, reason: str) -> Become:
    if record.state not in (State.HELD, State.QUARANTINED, State.DIRTY):
        raise RequestRefused(
            f"Device {record.address} is {record.state.value}. Only a held, "
            "quarantined or dirty device can be trusted without a clean."
        )
    if record.retired:
        raise RequestRefused(
            f"Device {record.address} is being retired, which needs an erase. Release "
            "it without --trust."
        )
    if qualification.is_pending(record):
        raise RequestRefused(
            f"Device {record.address} is being qualified, and may be half erased. "
            "Release it without --trust, or wait for that to end."
        )
    trusted = _freed(record).changed(trust=reason)
    return Become(trusted, f"released, to be trusted without a clean: {reason}")


def _freed(record: Record) -> Record:
    return record.moved(
        State.DIRTY,
        hold=None,
        hold_requested=False,
        attempts=0,
        failure=None,
        host_fault=None,
        skip_delay=True,
        given_back=None,
    )


def _check_managed(record: Record) -> None:
    if record.state is State.UNMANAGED:
        raise RequestRefused(
            f"Device {record.address} is unmanaged. Configure a cleaner that "
            "supports it, with [pcicare] cleaners or cleaner_command."
        )


def checked_reason(reason: str) -> str:
    if not 0 < len(reason.strip()) <= MAX_REASON:
        raise RequestRefused(f"Give a --reason of 1 to {MAX_REASON} characters.")
    return reason.strip()
