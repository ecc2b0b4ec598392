"""Follows drives when they are swapped, replaced or change slots."""

from __future__ import annotations

import collections
from collections.abc import Mapping
import dataclasses
import enum

from nova_pcicare.devices.rules.record import Drives, Record
from nova_pcicare.devices.rules.states import State


class Match(enum.Enum):
    SAME = enum.auto()
    OTHER = enum.auto()
    UNKNOWN = enum.auto()


@dataclasses.dataclass(frozen=True)
class Reading:
    """What was read from a slot, and whether that is the drive on record."""

    present: bool = True
    insertion: str | None = None
    serial: str | None = None
    #: Some cleaner can read serial numbers of such a device.
    identifiable: bool = False
    #: A probe could tell no more.
    final: bool = True

    def pins(self, record: Record) -> bool:
        """Has the hardware stayed as it was when that drive was identified?"""
        return self.insertion is not None and self.insertion == record.insertion

    def match(self, record: Record) -> Match:
        if not self.present:
            return Match.OTHER
        if self.serial is not None and record.serial is not None:
            return Match.SAME if self.serial == record.serial else Match.OTHER
        if self.pins(record) or not (self.identifiable or record.identified):
            return Match.SAME
        nothing_to_compare = self.final and self.serial == record.serial
        return Match.SAME if nothing_to_compare else Match.UNKNOWN


@dataclasses.dataclass
class Changes:
    #: Slots into which a known drive has come.
    arrived: set[str] = dataclasses.field(default_factory=set)
    #: Slots whose drive has gone, and which have a blank record.
    vacated: set[str] = dataclasses.field(default_factory=set)


def follow(drives: Drives, readings: Mapping[str, Reading]) -> Changes:
    """Put each drive's record at the address where it was read.

    ``readings`` has every slot that nova lists, and each of those has a record.
    """
    changes = Changes()
    records = drives.in_slots.copy()
    surprises = {
        address: reading.serial
        for address, reading in readings.items()
        if reading.serial not in (None, records[address].serial)
    }
    for record in records.values():
        reading = readings.get(record.address, Reading(present=False))
        replaced = record.address in surprises and record.serial is not None
        elsewhere = record.serial is not None and record.serial in surprises.values()
        if replaced or (elsewhere and reading.match(record) is not Match.SAME):
            _depart(drives, record, keep_slot=record.address in readings)
            changes.vacated.add(record.address)
    for address in sorted(surprises):
        if _arrive(drives, address, readings[address]):
            changes.vacated.discard(address)
            changes.arrived.add(address)
    _pin_or_doubt(drives, readings, changes)
    return changes


def _depart(drives: Drives, record: Record, keep_slot: bool) -> None:
    if keep_slot:
        drives.put(record.without_drive())
    else:
        del drives.in_slots[record.address]
    gone = record.changed(other_claim=None, wrong_drive=None, waiting_for=None)
    drives.update(gone, f"{record.name} has left this address")


def _arrive(drives: Drives, address: str, reading: Reading) -> bool:
    """Name the drive in a slot. Return whether we knew it from elsewhere."""
    in_slot, away = drives.in_slots[address], drives.departed.copy().values()
    known = [drive for drive in away if drive.serial == reading.serial]
    if not known and in_slot.state is State.UNMANAGED:
        # One that left this slot before its serial number could be read.
        known = [d for d in away if d.serial is None and d.address == address]
    if not known or (reading.pins(in_slot) and in_slot.state is State.IN_USE):
        drives.put(in_slot.changed(serial=reading.serial))
        return False
    drive = min(known, key=lambda d: address not in (d.address, d.claimed_at))
    if not in_slot.anonymous:
        _depart(drives, in_slot, keep_slot=True)
    note = f"drive {reading.serial}, last seen at {drive.address}, is now here"
    drive = drive.in_slot_of(in_slot).changed(serial=reading.serial, replacing=None)
    if in_slot.hold_requested and not drive.hold_requested:
        drive = drive.moved(drive.state, hold=in_slot.hold, hold_requested=True)
    del drives.departed[drive.drive_id]
    drives.put(drive, note)
    return True


def _pin_or_doubt(
    drives: Drives, readings: Mapping[str, Reading], changes: Changes
) -> None:
    confusable = _confusable_serials(drives, readings, changes)
    for address, record in drives.in_slots.copy().items():
        reading = readings.get(address)
        if reading is None or not reading.present:
            continue
        match, doubt = reading.match(record), None
        if record.serial in confusable and not reading.pins(record):
            doubt = "several drives have its serial number"
        elif match is Match.UNKNOWN and record.state is not State.UNMANAGED:
            doubt = "its serial number cannot be read"
        if doubt is None:
            new = record.changed(
                insertion=reading.insertion,
                identified=reading.identifiable and record.serial is not None,
                doubt=None,
                doubted_insertion=None,
            )
        elif reading.final:
            new = record.changed(
                doubt=in_doubt(record, doubt), doubted_insertion=reading.insertion
            )
        else:
            continue
        if new != record:
            drives.put(new, new.doubt if new.doubt != record.doubt else None)


def _confusable_serials(
    drives: Drives, readings: Mapping[str, Reading], changes: Changes
) -> set[str]:
    """Find equal serial numbers whose drives may have changed places, with harm."""
    unsure = collections.defaultdict(list)
    in_slots = drives.in_slots.copy()
    for drive in drives.all():
        in_slot = in_slots.get(drive.address) == drive
        reading = readings.get(drive.address) if in_slot else None
        if reading and reading.present:
            first_read = drive.insertion is None and not drive.doubt
            new_here = (
                drive.state is State.UNMANAGED or drive.address in changes.arrived
            )
            if reading.insertion is None or reading.pins(drive):
                continue
            if first_read and not new_here:
                continue
        if drive.serial is not None:
            unsure[drive.serial].append(drive.state)
    return {
        serial
        for serial, states in unsure.items()
        if len(states) > 1 and set(states) not in ({State.CLEAN}, {State.UNMANAGED})
    }


def in_doubt(record: Record, why: str) -> str:
    return (
        f"slot {record.address} should hold {record.name}, but {why} and the hardware "
        "may have changed. Check the slot, and run 'nova-pcicare device confirm "
        f"{record.address}'"
    )


def misplaced(address: str, expected: Record | None, now_at: str | None) -> str:
    """Say which drive a slot's server needs, where that is, and the cures."""
    name = expected.name if expected else "the drive of its server"
    where = f"now in {now_at}" if now_at else "not found on this host"
    return (
        f"slot {address} should hold {name}, which is {where}. Put it back, or run "
        f"'nova-pcicare device replace {address}' to give the server another drive "
        "in that slot, erased first"
    )
