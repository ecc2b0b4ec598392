"""Ties nova's claims, which are on slots, to the drives that have the data."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from nova_pcicare.devices.rules import identity, lifecycle
from nova_pcicare.devices.rules.contents import Tenant
from nova_pcicare.devices.rules.drive import Drive, Drives, Hold, Inspect
from nova_pcicare.devices.rules.facts import Claim
from nova_pcicare.devices.rules.slot import Slot
from nova_pcicare.devices.rules.states import Cause, State


def adopt(drives: Drives, address: str, claim: Claim) -> None:
    """Account for a claim that the ledger missed, before drives are followed.

    The server has the drive that nova's row names, or else the one last seen in
    the slot. What is in the slot now says nothing.
    """
    server, in_slot = claim.server_uuid, drives.in_slots.get(address)
    followed = [drive for drive in drives.all() if _is_named_by(claim, drive)]
    if len(followed) == 1 and followed[0].claimed_at != address:
        note = f"its server has followed it to {address}"
        give(drives, replace(followed[0], claimed_at=address), note)
        return
    if in_slot and in_slot.slot.other_claim == server:
        return
    if drives.of_server(server, address):
        return
    drive = in_slot
    if claim.serial is not None and not (in_slot and in_slot.serial == claim.serial):
        named = [known for known in drives.all() if known.serial == claim.serial]
        if len(named) == 1:
            drive = named[0]
        elif in_slot and identity.is_anonymous(in_slot):
            drive = replace(in_slot, serial=claim.serial)
        else:
            drive = Drive(Slot(address), serial=claim.serial)
    elif drive is None or drive.displaced:
        return
    insertion = claim.insertion or drive.sighting.insertion
    drive = replace(drive, sighting=replace(drive.sighting, insertion=insertion))
    adopted = lifecycle.claimed(drive, Tenant(server), address)
    give(drives, adopted, f"found in use by server {server}")


def _is_named_by(claim: Claim, drive: Drive) -> bool:
    in_use = drive.state is State.IN_USE and drive.cause is None
    theirs = in_use and drive.server_uuid == claim.server_uuid
    return theirs and drive.serial == claim.serial is not None


def give(drives: Drives, drive: Drive, note: str) -> None:
    """Store a drive that was just claimed, as the only one of its claimed slot."""
    for other in drives.all():
        if other.claimed_at == drive.claimed_at and other.drive_id != drive.drive_id:
            drives.update(replace(other, claimed_at=None))
    drives.update(drive, note)


def compare(drives: Drives, claims: Mapping[str, Claim]) -> None:
    """Note the slots that lack their server's drive, after drives are followed."""
    for address, drive in drives.in_slots.copy().items():
        if drive.orders.replacing:
            _replace(drives, drive, claims.get(address))
    in_slots = drives.in_slots.copy()
    for drive in drives.all():
        claim = claims.get(drive.claimed_at or "")
        at_home = in_slots.get(drive.claimed_at or "") is drive
        over = not (claim and claim.server_uuid == drive.server_uuid)
        if drive.claimed_at and over and not at_home:
            drives.update(replace(drive, claimed_at=None))
    for address, drive in drives.in_slots.copy().items():
        if drive.state is not State.UNMANAGED:
            _mark(drives, drive, claims.get(address))


def without_replacing(drive: Drive) -> Drive:
    return replace(drive, orders=replace(drive.orders, replacing=None, trust=None))


def _replace(drives: Drives, drive: Drive, claim: Claim | None) -> None:
    if claim is None or claim.server_uuid != drive.orders.replacing:
        drives.put(without_replacing(drive))
    elif drive.orders.trust or (drive.state is State.CLEAN and not drive.exposed):
        server = claim.server_uuid
        tenant, old = Tenant(server), drives.of_server(server, drive.address)
        if old and old.contents.tenant:
            tenant = replace(old.contents.tenant, cause=None)
            why = f"it was replaced while it had the data of server {server}"
            kept = lifecycle.held(old, old.hold or Hold(why))
            drives.update(lifecycle.with_cause(kept, Cause.REPLACE), why)
        new = lifecycle.claimed(drive, tenant)
        give(drives, new, f"given to server {server} as a replacement")


def _mark(drives: Drives, drive: Drive, claim: Claim | None) -> None:
    slot, address, other, message = drive.slot, drive.address, None, None
    if claim and not drive.belongs_to(claim.server_uuid, address):
        other = claim.server_uuid
        expected = drives.of_server(other, address)
        now_at = expected.address if expected and expected.present else None
        message = identity.misplaced(address, expected, now_at)
    elif claim and not drive.present:
        message = identity.misplaced(address, drive, None)
    marked = drive
    if (other, message) != (slot.other_claim, slot.wrong_drive):
        slot = replace(slot, other_claim=other, wrong_drive=message)
        marked = replace(drive, slot=slot)
    if other and drive.state is State.CLEAN:
        # Without our guard, the server may have run on it.
        why = f"it was in the slot of server {other}"
        marked = replace(lifecycle.distrusted(marked, why), inspect=Inspect.FIRST)
    if marked is not drive:
        drives.put(marked, message if message != drive.slot.wrong_drive else None)
