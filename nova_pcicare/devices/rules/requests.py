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

MAX_REASON = 500
#: Of a working drive, and then those of one that has left.
WITHDRAWN = "withdrawn"
FATES = (WITHDRAWN, "destroyed", "returned", "lost", "moved")


class RequestRefused(errors.PciCareError):
    pass


def hold(drive: Drive, reason: str) -> Become:
    _check_managed(drive)
    return reservations.hold(drive, Hold(checked_reason(reason), requested=True))


def release(drive: Drive, trust: str | None = None) -> Become:
    """End a hold or a quarantine, or drop the claim of a failed migration."""
    _check_managed(drive)
    if trust is not None:
        return _trust(drive, checked_reason(trust))
    if drive.state in (State.HELD, State.QUARANTINED):
        return Become(lifecycle.released(drive), "released, to be cleaned")
    if drive.hold:
        return Become(dataclasses.replace(drive, hold=None), "its hold was lifted")
    if drive.retirement:
        back = dataclasses.replace(drive, retirement=None, waiting_for=None)
        return Become(back, "its retirement was undone")
    if migration := drive.obstacle.failed_migration:
        orders = dataclasses.replace(drive.orders, drop_claim=True, skip_delay=True)
        note = f"released from failed migration {migration}"
        return Become(dataclasses.replace(drive, orders=orders), note)
    raise RequestRefused(
        f"Device {drive.address} is {drive.state.value}, with no hold, quarantine "
        "or failed migration to release it from. 'nova-pcicare device show' says "
        "what it waits for."
    )


def clean(drive: Drive) -> Become:
    """Clean a device without delay, or once more."""
    _check_managed(drive)
    if drive.state is State.CLEANING:
        return Become(drive, "a clean was requested while one was running")
    if drive.state in (State.CLEAN, State.DIRTY):
        due = _freed(drive, replacing=drive.orders.replacing)
        attempt = dataclasses.replace(due.attempt, failures=drive.attempt.failures)
        due = dataclasses.replace(due, attempt=attempt)
        return Become(due, "a clean was requested")
    if drive.state is State.IN_USE:
        raise RequestRefused(
            f"Device {drive.address} is in use by server {drive.server_uuid}. "
            "It will be cleaned when that server and its libvirt domain are gone."
        )
    raise RequestRefused(
        f"Device {drive.address} is {drive.state.value}: "
        f"{drive.hold.reason if drive.hold else drive.attempt.failure}. To have it "
        f"erased, run 'nova-pcicare device release {drive.address}'."
    )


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
        raise RequestRefused(
            f"Device {drive.address} is in its slot, so it is not {fate}. Name a "
            "drive that has left by its serial number, or leave out --as."
        )
    fate = fate or WITHDRAWN
    retired = dataclasses.replace(drive, retirement=Retirement(fate), give_back=None)
    if drive.retirement:
        return Become(retired, f"retired as {fate}")
    if drive.state is State.IN_USE:
        note = f"to be retired as {fate}, once its server has left and it is erased"
        return Become(retired, note)
    if drive.hold and drive.hold.requested:
        raise RequestRefused(
            f"Retiring would erase {drive.name} in {drive.address}, which is on hold: "
            f"{drive.hold.reason}. If its data may go, run 'nova-pcicare device "
            "release' first."
        )
    if drive.state is State.CLEANING:
        orders = dataclasses.replace(drive.orders, replacing=None)
        due = dataclasses.replace(retired, orders=orders)
    else:
        due = _freed(retired)
    return Become(due, f"to be retired as {fate}, after a last erase")


def relearn(drive: Drive) -> Become:
    _check_managed(drive)
    if drive.state not in (State.CLEAN, State.HELD, State.QUARANTINED):
        raise RequestRefused(
            f"Device {drive.address} is {drive.state.value}, so its layout may be "
            "a tenant's. Once it is clean, hold it, set it up and run relearn again."
        )
    if qualification.is_pending(drive):
        raise RequestRefused(
            f"Device {drive.address} is being qualified, so its layout is not its "
            "own. Run relearn when that has ended."
        )
    if drive.state is not State.HELD and drive.inspect is Inspect.FIRST:
        raise RequestRefused(
            f"Device {drive.address} has not been searched for data yet. Wait for "
            "that, or release it from its quarantine to have that tried again."
        )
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
    if not drive.hold or drive.state not in (State.HELD, State.QUARANTINED):
        raise RequestRefused(
            f"Device {address} is {drive.state.value}. Only a held drive without a "
            f"server can be qualified: run 'nova-pcicare device hold {address}'."
        )
    unsure = drive.sighting.doubt or drive.slot.other_claim or not drive.present
    if not drive.serial or unsure:
        raise RequestRefused(
            f"Device {address} must be an NVMe drive that is in its slot, and known by "
            f"its serial number. See 'nova-pcicare device show {address}'."
        )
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
    if drive.held_on_request or drive.retirement or qualification.is_erasing(drive):
        raise RequestRefused(
            f"Slot {address} has {drive.name} in it, which is {drive.status}. "
            f"See 'nova-pcicare device show {address}'."
        )
    note = f"to replace the drive of server {server}, "
    if trust is None:
        note += "after an erase"
    else:
        trust = checked_reason(trust)
        note += f"without an erase: {trust}"
    return Become(_freed(drive, trust, replacing=server), note)


def confirm(drive: Drive, reason: str) -> Become:
    """Take the operator's word for which drive it is, or else for what is on it."""
    reason, seen, tenant = checked_reason(reason), drive.sighting, drive.contents.tenant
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
    raise RequestRefused(
        f"The drive in slot {drive.address} needs no confirmation. "
        "'nova-pcicare device show' says what it waits for."
    )


def _trust(drive: Drive, reason: str) -> Become:
    if drive.state not in (State.HELD, State.QUARANTINED, State.DIRTY):
        raise RequestRefused(
            f"Device {drive.address} is {drive.state.value}. Only a held, "
            "quarantined or dirty device can be trusted without a clean."
        )
    if drive.retirement:
        raise RequestRefused(
            f"Device {drive.address} is being retired, which needs an erase. Release "
            "it without --trust."
        )
    if qualification.is_pending(drive):
        raise RequestRefused(
            f"Device {drive.address} is being qualified, and may be half erased. "
            "Release it without --trust, or wait for that to end."
        )
    trusted = _freed(drive, reason, drive.orders.replacing)
    return Become(trusted, f"released, to be trusted without a clean: {reason}")


def _freed(
    drive: Drive, trust: str | None = None, replacing: str | None = None
) -> Drive:
    freed = lifecycle.released(drive)
    orders = dataclasses.replace(freed.orders, trust=trust, replacing=replacing)
    return dataclasses.replace(freed, orders=orders)


def _check_managed(drive: Drive) -> None:
    if drive.state is State.UNMANAGED:
        raise RequestRefused(
            f"Device {drive.address} is unmanaged. Configure a cleaner that "
            "supports it, with [pcicare] cleaners or cleaner_command."
        )


def checked_reason(reason: str) -> str:
    if not 0 < len(reason.strip()) <= MAX_REASON:
        raise RequestRefused(f"Give a --reason of 1 to {MAX_REASON} characters.")
    return reason.strip()
