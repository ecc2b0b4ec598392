"""Every change of a drive's state, by name. No other module sets ``state``."""

from __future__ import annotations

from dataclasses import replace
import enum
import time
from typing import NamedTuple

from nova_pcicare.devices.rules.contents import Erased, ServerData, Tenant, Unknown
from nova_pcicare.devices.rules.drive import Attempt, Drive, Hold, Obstacle, Orders
from nova_pcicare.devices.rules.states import Cause, State

CLEAN, IN_USE, DIRTY, CLEANING, HELD, QUARANTINED, UNMANAGED = State


class Change(enum.Enum):
    ENROL = enum.auto()
    TRUST = enum.auto()
    CLAIM = enum.auto()
    LEAVE = enum.auto()
    BEGIN_ERASE = enum.auto()
    END_ERASE = enum.auto()
    STOP_ERASE = enum.auto()
    QUARANTINE = enum.auto()
    DISTRUST = enum.auto()
    HOLD = enum.auto()
    RELEASE = enum.auto()
    QUALIFY = enum.auto()
    DISOWN = enum.auto()


class Move(NamedTuple):
    sources: set[State]
    target: State
    under_a_hold: State | None = None


TABLE = {
    Change.ENROL: Move({UNMANAGED}, DIRTY, under_a_hold=HELD),
    Change.TRUST: Move({DIRTY}, CLEAN),
    # A guest that we find on a device is a fact, whatever we thought of it.
    Change.CLAIM: Move(set(State), IN_USE),
    Change.LEAVE: Move({IN_USE}, DIRTY, under_a_hold=HELD),
    Change.BEGIN_ERASE: Move({DIRTY}, CLEANING),
    Change.END_ERASE: Move({CLEANING}, CLEAN, under_a_hold=HELD),
    Change.STOP_ERASE: Move({CLEANING}, DIRTY, under_a_hold=HELD),
    Change.QUARANTINE: Move({CLEAN, DIRTY, CLEANING}, QUARANTINED),
    Change.DISTRUST: Move({CLEAN}, DIRTY),
    Change.HOLD: Move({CLEAN, DIRTY}, HELD),
    Change.RELEASE: Move({CLEAN, DIRTY, HELD, QUARANTINED}, DIRTY),
    Change.QUALIFY: Move({HELD, QUARANTINED}, HELD),
    Change.DISOWN: Move(set(State), UNMANAGED),
}


def after(change: Change, drive: Drive) -> Drive:
    """Move a drive as the table says, and drop what cannot outlast that."""
    move = TABLE[change]
    if drive.state not in move.sources:
        raise ValueError(f"{drive.address} is {drive.state.value}: no {change.name}")
    state = move.under_a_hold if drive.hold and move.under_a_hold else move.target
    kept = state in (HELD, QUARANTINED)
    return replace(
        drive,
        state=state,
        since=drive.since if state is drive.state else time.time(),
        waiting_for=None,
        obstacle=Obstacle(),
        attempt=replace(drive.attempt, progress=None),
        claimed_at=drive.claimed_at if state is IN_USE else None,
        orders=replace(drive.orders, replacing=None) if kept else drive.orders,
        give_back=drive.give_back if state in (DIRTY, IN_USE) else None,
        qualification=drive.qualification if state is HELD else None,
    )


def claimed(drive: Drive, tenant: Tenant, address: str | None = None) -> Drive:
    """Give the drive to a server, by its own slot unless ``address`` is another."""
    if tenant.project_id is None and tenant.server_uuid == drive.server_uuid:
        tenant = replace(tenant, project_id=drive.project_id)
    return replace(
        _with_nothing_pending(after(Change.CLAIM, drive)),
        slot=replace(drive.slot, offered=False),
        contents=ServerData(tenant),
        seal=replace(drive.seal, current=False, fingerprint=None),
        claimed_at=address or drive.address,
        orders=Orders(),
        pristine=False,
    )


def left(drive: Drive, cause: Cause) -> Drive:
    return replace(
        after(Change.LEAVE, with_cause(drive, cause)),
        attempt=Attempt(began=drive.attempt.began),
        orders=replace(drive.orders, drop_claim=False),
    )


def erase_begun(drive: Drive) -> Drive:
    return written_to(after(Change.BEGIN_ERASE, drive))


def written_to(drive: Drive) -> Drive:
    attempt = replace(drive.attempt, began=True)
    return replace(drive, attempt=attempt, seal=drive.seal.broken())


def erased(drive: Drive, change: Change = Change.END_ERASE) -> Drive:
    return _as_erased(after(change, drive), trusted=None)


def trusted(drive: Drive, reason: str) -> Drive:
    unsealed = replace(drive, seal=drive.seal.broken())
    return _as_erased(after(Change.TRUST, unsealed), reason)


def held(drive: Drive, hold: Hold) -> Drive:
    """A drive that is in use, being erased or quarantined is held after that."""
    orders = replace(drive.orders, trust=None, skip_delay=False)
    drive = replace(drive, hold=hold, orders=orders, qualification=None)
    if drive.state in TABLE[Change.HOLD].sources:
        return after(Change.HOLD, drive)
    return replace(drive, waiting_for=None)


def released(drive: Drive) -> Drive:
    """End whatever keeps an idle drive from its erase."""
    return replace(
        after(Change.RELEASE, drive),
        hold=None,
        give_back=None,
        attempt=Attempt(checkpoint=drive.attempt.checkpoint, began=drive.attempt.began),
        orders=replace(drive.orders, skip_delay=True),
    )


def distrusted(drive: Drive, why: str) -> Drive:
    """Stop vouching for what is on the drive."""
    unknown = Unknown(why, drive.contents.tenant)
    drive = replace(drive, contents=unknown, give_back=None, seal=drive.seal.broken())
    return after(Change.DISTRUST, drive) if drive.state is CLEAN else drive


def with_cause(drive: Drive, cause: Cause | None) -> Drive:
    tenant = drive.contents.tenant
    return with_tenant(drive, replace(tenant, cause=cause)) if tenant else drive


def with_project(drive: Drive, project_id: str | None) -> Drive:
    tenant = drive.contents.tenant
    if tenant is None or tenant.project_id:
        return drive
    return with_tenant(drive, replace(tenant, project_id=project_id))


def with_tenant(drive: Drive, tenant: Tenant) -> Drive:
    return replace(drive, contents=replace(drive.contents, tenant=tenant))


def with_failure(drive: Drive, reason: str | None, fault: str | None = None) -> Drive:
    attempt = replace(drive.attempt, failure=reason, host_fault=fault)
    return replace(drive, attempt=attempt)


def _as_erased(drive: Drive, trusted: str | None) -> Drive:
    return replace(
        _with_nothing_pending(drive),
        contents=Erased(with_cause(drive, None).contents.tenant, trusted=trusted),
        orders=Orders(replacing=drive.orders.replacing),
    )


def _with_nothing_pending(drive: Drive) -> Drive:
    return replace(
        drive,
        attempt=Attempt(),
        copy=None,
        delay_served=0,
        give_back=None,
        gap=None,
        inspect=None,
    )
