"""Follows drives by serial number when they are swapped or change slots."""

from collections.abc import Mapping

from nova_pcicare.devices.book import Book
from nova_pcicare.devices.record import Record
from nova_pcicare.devices.states import State


def follow(book: Book, serials: Mapping[str, str]) -> set[str]:
    """Put each drive's record at the address where its serial number was read.

    Returns the addresses that now have another drive. Where that drive is a
    stranger, the address is left without a record.
    """
    records = book.records()
    strangers = {
        address: serial
        for address, serial in serials.items()
        if address not in records or records[address].serial != serial
    }
    for record in records.values():
        replaced = record.address in strangers
        elsewhere = not record.present and record.serial in strangers.values()
        if record.serial and (replaced or elsewhere):
            book.put(record, f"drive {record.serial} has left this address")
            book.depart(record)
    changed = set()
    for address, serial in strangers.items():
        known, in_slot = book.take_back(serial), book.get(address)
        if known:
            note = f"drive {serial}, last seen at {known.address}, is now here"
            book.put(_arrived(known, address, in_slot), note)
        elif in_slot:
            book.put(in_slot.changed(serial=serial))
            continue
        changed.add(address)
    return changed


def _arrived(record: Record, address: str, in_slot: Record | None) -> Record:
    record = record.changed(
        address=address, present=True, provider_uuid=None, offered=False
    )
    if in_slot and in_slot.hold:
        return record.moved(record.state, hold=in_slot.hold)
    if record.state is State.IN_USE:
        why = f"it left its slot while server {record.server_uuid} had data on it"
        return record.moved(State.HELD, hold=record.hold or why)
    return record
