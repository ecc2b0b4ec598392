"""Ties nova's claims, which are on slots, to the drives that have the data."""

from __future__ import annotations

from collections.abc import Mapping

from nova_pcicare.devices.rules import identity
from nova_pcicare.devices.rules.facts import Claim
from nova_pcicare.devices.rules.record import Drives, Inspect, Record
from nova_pcicare.devices.rules.states import State


def adopt(drives: Drives, address: str, claim: Claim) -> None:
    """Account for a claim that the ledger missed, before drives are followed.

    The server has the drive that nova's row names, or else the one last seen in
    the slot. What is in the slot now says nothing.
    """
    server, in_slot = claim.server_uuid, drives.in_slots.get(address)
    if in_slot and in_slot.other_claim == server:
        return
    if drives.of_server(server, address):
        return
    drive = in_slot
    if claim.serial is not None and not (in_slot and in_slot.serial == claim.serial):
        named = [known for known in drives.all() if known.serial == claim.serial]
        if len(named) == 1:
            drive = named[0]
        elif in_slot and in_slot.anonymous:
            drive = in_slot.changed(serial=claim.serial)
        else:
            drive = Record(address, State.UNMANAGED, serial=claim.serial)
    elif drive is None or drive.displaced:
        return
    adopted = drive.taken(
        server, claimed_at=address, insertion=claim.insertion or drive.insertion
    )
    give(drives, adopted, f"found in use by server {server}")


def give(drives: Drives, drive: Record, note: str) -> None:
    """Store a drive that was just taken, as the only one of its claimed slot."""
    for other in drives.all():
        if other.claimed_at == drive.claimed_at and other.drive_id != drive.drive_id:
            drives.update(other.changed(claimed_at=None))
    drives.update(drive, note)


def compare(drives: Drives, claims: Mapping[str, Claim]) -> None:
    """Note the slots that lack their server's drive, after drives are followed."""
    for address, record in drives.in_slots.copy().items():
        if record.replacing:
            _replace(drives, record, claims.get(address))
    in_slots = drives.in_slots.copy()
    for drive in drives.all():
        claim = claims.get(drive.claimed_at or "")
        at_home = in_slots.get(drive.claimed_at or "") == drive
        over = not (claim and claim.server_uuid == drive.server_uuid)
        if drive.claimed_at and over and not at_home:
            drives.update(drive.changed(claimed_at=None))
    for address, record in drives.in_slots.copy().items():
        if record.state is not State.UNMANAGED:
            _mark(drives, record, claims.get(address))


def _replace(drives: Drives, record: Record, claim: Claim | None) -> None:
    if claim is None or claim.server_uuid != record.replacing:
        drives.put(record.changed(replacing=None, trust=None))
    elif record.state is State.CLEAN or record.trust:
        server = claim.server_uuid
        old = drives.of_server(server, record.address)
        if old:
            why = f"it was replaced while it had the data of server {server}"
            drives.update(old.changed(hold=old.hold or why), why)
        new = record.taken(
            server,
            old.project_id if old else None,
            after_migration=old.after_migration if old else None,
        )
        give(drives, new, f"given to server {server} as a replacement")


def _mark(drives: Drives, record: Record, claim: Claim | None) -> None:
    address, other, message = record.address, None, None
    if claim and not record.belongs_to(claim.server_uuid, address):
        other = claim.server_uuid
        expected = drives.of_server(other, address)
        now_at = expected.address if expected and expected.present else None
        message = identity.misplaced(address, expected, now_at)
    elif claim and not record.present:
        message = identity.misplaced(address, record, None)
    marked = record.changed(other_claim=other, wrong_drive=message)
    if other and record.state is State.CLEAN:
        # Without our guard, the server may have run on it.
        marked = marked.moved(State.DIRTY, inspect=Inspect.FIRST)
    if marked != record:
        drives.put(marked, message if message != record.wrong_drive else None)
