"""What operators can ask for. Each request only changes what the ledger says.

The reconciler acts on it later, under the same rules as on anything else.
"""

from __future__ import annotations

from collections.abc import Sequence
import dataclasses

from nova_pcicare import errors
from nova_pcicare.devices.rules import gaps, lifecycle, qualification, reservations
from nova_pcicare.devices.rules import give_back as giving_back
from nova_pcicare.devices.rules.contents import Exposure, Gap, ServerData
from nova_pcicare.devices.rules.drive import (
    Become,
    Drive,
    Hold,
    Inspect,
    Retirement,
    Sighting,
)
from nova_pcicare.devices.rules.states import State

#: Of a working drive, and then those of one that has left.
WITHDRAWN = "withdrawn"
FATES = (WITHDRAWN, "destroyed", "returned", "lost", "moved")
_KEPT = (State.HELD, State.QUARANTINED)


class RequestRefused(errors.PciCareError):
    pass


def hold(drive: Drive, reason: str) -> Become:
    _check_managed(drive)
    return reservations.hold(drive, Hold(reason, requested=True))


def unhold(drive: Drive) -> Become:
    """The drive goes on as if it had not been held, so its delay applies."""
    if not drive.hold:
        raise _refused(drive, "has no hold")
    freed = lifecycle.released(drive) if drive.state is State.HELD else drive
    orders = dataclasses.replace(freed.orders, skip_delay=False)
    lifted = dataclasses.replace(freed, hold=None, orders=orders)
    return Become(lifted, "hold lifted")


def release(drive: Drive) -> Become:
    if drive.state not in _KEPT:
        raise _refused(drive, "has no hold, quarantine or failed migration to end")
    return Become(lifecycle.released(drive), "released, to be erased")


def trust(drive: Drive, reason: str) -> Become:
    if drive.state not in (*_KEPT, State.DIRTY):
        raise _refused(drive, "only a held, quarantined or dirty one can be trusted")
    if drive.retirement:
        raise _refused(drive, "is being retired, which needs an erase")
    if qualification.is_pending(drive):
        raise _refused(drive, "is being qualified, so it may be half erased")
    trusted = _freed(drive, reason, drive.orders.replacing)
    return Become(trusted, f"released, to be trusted without a clean: {reason}")


def drop_claim(drive: Drive) -> Become:
    if not (migration := drive.obstacle.failed_migration):
        raise _refused(drive, "no failed migration claims it")
    orders = dataclasses.replace(drive.orders, drop_claim=True, skip_delay=True)
    note = f"released from failed migration {migration}"
    return Become(dataclasses.replace(drive, orders=orders), note)


def clean(drive: Drive) -> Become:
    """Clean a device without delay, or once more."""
    _check_managed(drive)
    if drive.state is State.CLEANING:
        return Become(drive, "a clean was requested while one was running")
    if drive.state is State.IN_USE:
        raise _refused(drive, f"is cleaned once server {drive.server_uuid} has left")
    if drive.state in _KEPT:
        raise RequestRefused(
            f"Device {drive.address} is {drive.state.value}: "
            f"{drive.hold.reason if drive.hold else drive.attempt.failure}. To have it "
            f"erased, run 'nova-pcicare device release {drive.address}'."
        )
    due = _freed(drive, replacing=drive.orders.replacing)
    attempt = dataclasses.replace(due.attempt, failures=drive.attempt.failures)
    return Become(dataclasses.replace(due, attempt=attempt), "a clean was requested")


def give_back(drive: Drive, seconds: int) -> Become:
    _check_managed(drive)
    if why := giving_back.objection(drive, seconds):
        raise RequestRefused(why)
    return giving_back.begun(drive, seconds)


def retire(drive: Drive, fate: str | None) -> Become:
    """Account for a drive that has left, or withdraw one after a last erase."""
    if fate not in (None, *FATES):
        raise RequestRefused(f"Give --as one of: {', '.join(FATES)}.")
    if not drive.present:
        if fate is None or fate == WITHDRAWN:
            raise RequestRefused(
                f"{drive.name.capitalize()} has left {drive.address}. Say what "
                f"became of it, with --as one of: {', '.join(FATES[1:])}."
            )
        dirty = drive.may_have_data
        gone = dataclasses.replace(drive, retirement=Retirement(fate, dirty))
        return Become(gone, f"retired as {fate}" + ", NOT erased" * dirty)
    _check_managed(drive)
    if fate in ("lost", "moved"):
        raise _refused(drive, f"{drive.name} is in its slot, so it is not {fate}")
    fate = fate or WITHDRAWN
    retired = dataclasses.replace(drive, retirement=Retirement(fate), give_back=None)
    if drive.retirement and drive.state is not State.QUARANTINED:
        return Become(retired, f"retired as {fate}")
    if drive.state is State.IN_USE:
        note = f"to be retired as {fate}, once its server has left and it is erased"
        return Become(retired, note)
    _check_no_hold(drive, "Retiring")
    if drive.state is State.CLEANING:
        orders = dataclasses.replace(drive.orders, replacing=None)
        due = dataclasses.replace(retired, orders=orders)
    else:
        due = _freed(retired)
    return Become(due, f"to be retired as {fate}, after a last erase")


def unretire(drive: Drive) -> Become:
    if not drive.retirement:
        raise _refused(drive, "is not being retired")
    back = dataclasses.replace(drive, retirement=None, waiting_for=None)
    return Become(back, "retirement undone")


def relearn(drive: Drive) -> Become:
    _check_managed(drive)
    if drive.state not in (State.CLEAN, *_KEPT):
        raise _refused(drive, "its layout may be a tenant's. Wait until it is clean")
    if qualification.is_pending(drive):
        raise _refused(drive, "is being qualified, so its layout is not its own")
    if drive.state is not State.HELD and drive.inspect is Inspect.FIRST:
        raise _refused(drive, "has not been searched for data yet")
    if drive.state is not State.QUARANTINED:
        drive = lifecycle.with_failure(drive, None)
    asked = dataclasses.replace(drive, inspect=Inspect.LAYOUT)
    return Become(asked, "a new baseline was requested")


def qualify(
    drive: Drive, serial: str, methods: Sequence[str], recreate: bool
) -> Become:
    """``serial`` is the operator's confirmation that this drive's data may go."""
    _check_managed(drive)
    address = drive.address
    if not drive.hold or drive.state not in _KEPT:
        raise RequestRefused(
            f"Device {address} is {drive.state.value}. Only a held drive without a "
            f"server can be qualified: run 'nova-pcicare device hold {address}'."
        )
    unsure = drive.sighting.doubt or drive.slot.other_claim or not drive.present
    if not drive.serial or unsure:
        raise _refused(drive, "must be in its slot, and known by its serial number")
    if serial.strip().casefold() != drive.serial.strip().casefold():
        raise RequestRefused(
            f"That is not the serial number of {address}, which has "
            f"{drive.name}. Nothing was done."
        )
    asked = qualification.asked(drive, methods, recreate)
    return Become(asked, "a qualification, which destroys its data, was requested")


def replace(drive: Drive, trust: str | None = None) -> Become:
    """Give the server that claims a slot the drive that is now in it."""
    _check_managed(drive)
    address, server = drive.address, drive.slot.other_claim
    if not drive.present:
        raise RequestRefused(f"Slot {address} is empty. Put a drive in it first.")
    if server is None:
        raise RequestRefused(
            f"No server is missing its drive in slot {address}. If you have just "
            "changed its drive, wait a few seconds for nova-compute to detect it."
        )
    if drive.state is State.IN_USE:
        raise RequestRefused(
            f"Slot {address} has {drive.name} in it, with the data of server "
            f"{drive.server_uuid}. Put it back in {drive.claimed_at}, and another "
            "drive here."
        )
    _check_no_hold(drive, "Replacing")
    if drive.retirement or qualification.is_erasing(drive):
        raise _refused(drive, "is being erased or retired")
    how = "after an erase" if trust is None else f"without an erase: {trust}"
    note = f"to replace the drive of server {server}, {how}"
    return Become(_freed(drive, trust, replacing=server), note)


def confirm(drive: Drive, reason: str) -> Become:
    """Take the operator's word for which drive it is, or else for what is on it."""
    seen, tenant = drive.sighting, drive.contents.tenant
    if seen.doubt:
        confirmed = dataclasses.replace(
            drive,
            waiting_for=None,
            sighting=Sighting(seen.doubted_in),
            # With no insertion to tie it to, only its address identifies it.
            serial=drive.serial if seen.doubted_in else None,
            # Its twin may have the same counters too.
            seal=drive.seal if drive.contents.has_data else drive.seal.broken(),
        )
        # A wrong word must not give away a tenant's data.
        gap = Gap(Exposure.UNWATCHED, "only an operator's word identifies it")
        note = f"confirmed to be {drive.name}: {reason}"
        return Become(gaps.opened(confirmed, gap), note)
    if tenant and gaps.unconfirmed(drive):
        theirs = dataclasses.replace(
            drive, contents=ServerData(tenant), inspect=None, waiting_for=None
        )
        return Become(theirs, f"confirmed for server {tenant.server_uuid}: {reason}")
    raise _refused(drive, "needs no confirmation")


def _freed(
    drive: Drive, trust: str | None = None, replacing: str | None = None
) -> Drive:
    freed = lifecycle.released(drive)
    orders = dataclasses.replace(freed.orders, trust=trust, replacing=replacing)
    return dataclasses.replace(freed, orders=orders)


def _refused(drive: Drive, why: str) -> RequestRefused:
    return RequestRefused(
        f"Device {drive.address} is {drive.status}, and {why}. "
        "'nova-pcicare device show' says what it waits for."
    )


def _check_no_hold(drive: Drive, doing: str) -> None:
    if drive.hold and drive.hold.requested:
        raise RequestRefused(
            f"{doing} would erase {drive.name} in {drive.address}, which is on hold: "
            f"{drive.hold.reason}. If its data may go, run 'nova-pcicare device "
            "unhold' first."
        )


def _check_managed(drive: Drive) -> None:
    if drive.state is State.UNMANAGED:
        raise RequestRefused(
            f"Device {drive.address} is unmanaged. Configure a cleaner that "
            "supports it, with [pcicare] cleaners or cleaner_command."
        )
