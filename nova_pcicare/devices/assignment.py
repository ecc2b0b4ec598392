"""Ties nova's claims, which are on slots, to the drives that have the data."""

from collections.abc import Mapping

from nova_pcicare.devices import identity
from nova_pcicare.devices.book import Book
from nova_pcicare.devices.host import Claim
from nova_pcicare.devices.record import Look, Record
from nova_pcicare.devices.states import State


def adopt(book: Book, address: str, claim: Claim) -> None:
    """Account for a claim that the ledger missed, before drives are followed.

    The server has the drive that nova's row names, or else the one last seen in
    the slot. What is in the slot now says nothing.
    """
    server, in_slot = claim.server_uuid, book.get(address)
    if in_slot and in_slot.other_claim == server:
        return
    if book.drive_of(server, address):
        return
    drive = in_slot
    if claim.serial is not None and not (in_slot and in_slot.serial == claim.serial):
        named = [known for known in book.drives() if known.serial == claim.serial]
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
    give(book, adopted, f"adopted, with server {server} on it")


def give(book: Book, drive: Record, note: str) -> None:
    """Store a drive that was just taken, as the only one of its claimed slot."""
    for other in book.drives():
        if other.claimed_at == drive.claimed_at and other.drive_id != drive.drive_id:
            book.put_drive(other.changed(claimed_at=None))
    book.put_drive(drive, note)


def compare(book: Book, claims: Mapping[str, Claim]) -> None:
    """Note the slots that lack their server's drive, after drives are followed."""
    for address, record in book.records().items():
        if record.replacing:
            _replace(book, record, claims.get(address))
    in_slots, drives = book.records(), book.drives()
    for drive in drives:
        claim = claims.get(drive.claimed_at or "")
        at_home = in_slots.get(drive.claimed_at or "") == drive
        over = not (claim and claim.server_uuid == drive.server_uuid)
        if drive.claimed_at and over and not at_home:
            book.put_drive(drive.changed(claimed_at=None))
    for address, record in book.records().items():
        if record.state is not State.UNMANAGED:
            _mark(book, record, claims.get(address))


def _replace(book: Book, record: Record, claim: Claim | None) -> None:
    if claim is None or claim.server_uuid != record.replacing:
        book.put(record.changed(replacing=None, trust=None))
    elif record.state is State.CLEAN or record.trust:
        server = claim.server_uuid
        old = book.drive_of(server, record.address)
        if old:
            why = f"it was replaced while it had the data of server {server}"
            book.put_drive(old.changed(hold=old.hold or why), why)
        new = record.taken(
            server,
            old.project_id if old else None,
            after_migration=old.after_migration if old else None,
        )
        give(book, new, f"given to server {server} as a replacement")


def _mark(book: Book, record: Record, claim: Claim | None) -> None:
    address, other, message = record.address, None, None
    if claim and not record.belongs_to(claim.server_uuid, address):
        other, expected = claim.server_uuid, book.drive_of(claim.server_uuid, address)
        now_at = expected.address if expected and expected.present else None
        message = identity.misplaced(address, expected, now_at)
    elif claim and not record.present:
        message = identity.misplaced(address, record, None)
    marked = record.changed(other_claim=other, wrong_drive=message)
    if other and record.state is State.CLEAN:
        # Without our guard, the server may have run on it.
        marked = marked.moved(State.DIRTY, look=Look.FIRST)
    if marked != record:
        book.put(marked, message if message != record.wrong_drive else None)
