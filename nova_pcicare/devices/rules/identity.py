"""Follows drives when they are swapped, replaced or change slots."""

from __future__ import annotations

import collections
from collections.abc import Mapping
import dataclasses
from dataclasses import replace
import enum
import time

from nova_pcicare.devices.rules import lifecycle
from nova_pcicare.devices.rules.drive import Drive, Drives, Sighting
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
    pcie_serial: str | None = None

    def rules_out(self, drive: Drive) -> bool:
        """Is it another than that drive, whose own serial number was never read?"""
        numbers = {self.pcie_serial, drive.sighting.pcie_serial} - {None}
        return drive.serial is None and len(numbers) > 1

    def pins(self, drive: Drive) -> bool:
        """Has the hardware stayed as it was when that drive was identified?"""
        return self.insertion is not None and self.insertion == drive.sighting.insertion

    def match(self, drive: Drive) -> Match:
        if not self.present or self.rules_out(drive):
            return Match.OTHER
        if self.serial is not None and drive.serial is not None:
            return Match.SAME if self.serial == drive.serial else Match.OTHER
        if self.pins(drive) or not (self.identifiable or drive.sighting.identified):
            return Match.SAME
        nothing_to_compare = self.final and self.serial == drive.serial
        return Match.SAME if nothing_to_compare else Match.UNKNOWN


@dataclasses.dataclass
class Changes:
    #: Slots into which a known drive has come.
    arrived: set[str] = dataclasses.field(default_factory=set)
    #: Slots whose drive has gone, and which have a blank record.
    vacated: set[str] = dataclasses.field(default_factory=set)


def follow(drives: Drives, readings: Mapping[str, Reading]) -> Changes:
    """Put each drive at the address where it was read.

    ``readings`` has every slot that nova lists, and each of those has a drive.
    """
    changes = Changes()
    _name_by_pcie_serials(drives, readings)
    in_slots = drives.in_slots.copy()
    surprises = {
        address: reading.serial
        for address, reading in readings.items()
        if reading.serial not in (None, in_slots[address].serial)
    }
    for address, drive in in_slots.items() if surprises else ():
        reading = readings.get(address, Reading(present=False))
        replaced = address in surprises and reading.match(drive) is Match.OTHER
        elsewhere = drive.serial is not None and drive.serial in surprises.values()
        if replaced or (elsewhere and reading.match(drive) is not Match.SAME):
            _depart(drives, drive, keep_slot=address in readings)
            changes.vacated.add(address)
    for address in sorted(surprises):
        if _arrive(drives, address, readings[address]):
            changes.vacated.discard(address)
            changes.arrived.add(address)
    _pin_or_doubt(drives, readings, changes)
    return changes


def is_anonymous(drive: Drive) -> bool:
    """Is nothing known of the drive itself?"""
    return drive.serial is None and drive.server_uuid is None


def _name_by_pcie_serials(drives: Drives, readings: Mapping[str, Reading]) -> None:
    for drive in drives.all():
        nameless = drive.serial is None and drive.server_uuid
        if nameless and (number := drive.sighting.pcie_serial):
            found = [r.serial for r in readings.values() if r.pcie_serial == number]
            if len(found) == 1 and found[0] is not None:
                drives.update(replace(drive, serial=found[0]))


def _depart(drives: Drives, drive: Drive, keep_slot: bool) -> None:
    if keep_slot:
        drives.put(Drive(drive.slot, since=time.time(), present=drive.present))
    else:
        del drives.in_slots[drive.address]
    slot = replace(drive.slot, other_claim=None, wrong_drive=None)
    gone = replace(drive, slot=slot, waiting_for=None)
    drives.update(gone, f"{drive.name} has left this address")


def _arrive(drives: Drives, address: str, reading: Reading) -> bool:
    """Name the drive in a slot. Return whether we knew it from elsewhere."""
    in_slot, away = drives.in_slots[address], drives.departed.copy().values()
    known = [drive for drive in away if drive.serial == reading.serial]
    if not known and in_slot.state is State.UNMANAGED:
        # One that left this slot before its serial number could be read.
        nameless = [d for d in away if d.serial is None and d.address == address]
        known = [drive for drive in nameless if not reading.rules_out(drive)]
    if not known or (reading.pins(in_slot) and in_slot.state is State.IN_USE):
        drives.put(replace(in_slot, serial=reading.serial))
        return False
    drive = min(known, key=lambda d: address not in (d.address, d.claimed_at))
    if not is_anonymous(in_slot):
        _depart(drives, in_slot, keep_slot=True)
    note = f"drive {reading.serial}, last seen at {drive.address}, is now here"
    drive = replace(
        drive,
        slot=in_slot.slot,
        present=in_slot.present,
        serial=reading.serial,
        orders=replace(drive.orders, replacing=None),
    )
    if in_slot.hold and in_slot.hold.requested and not drive.held_on_request:
        drive = lifecycle.held(drive, in_slot.hold)
    del drives.departed[drive.drive_id]
    drives.put(drive, note)
    return True


def _pin_or_doubt(
    drives: Drives, readings: Mapping[str, Reading], changes: Changes
) -> None:
    confusable = _confusable_serials(drives, readings, changes)
    for address, drive in drives.in_slots.copy().items():
        reading, old = readings.get(address), drive.sighting
        if reading is None or not reading.present or reading.rules_out(drive):
            continue
        match, doubt = reading.match(drive), None
        if drive.serial in confusable and not reading.pins(drive):
            doubt = "several drives have its serial number"
        elif match is Match.UNKNOWN and not _is_first_sight(drive):
            doubt = "its serial number cannot be read"
        if doubt is None:
            identified = reading.identifiable and drive.serial is not None
            new = Sighting(reading.insertion, identified, settled_in=old.settled_in)
            if drive.serial is None:
                new = replace(new, pcie_serial=reading.pcie_serial or old.pcie_serial)
        elif reading.final:
            doubt = in_doubt(drive, doubt)
            new = replace(old, doubt=doubt, doubted_in=reading.insertion)
        else:
            continue
        if new != old:
            note = new.doubt if new.doubt != old.doubt else None
            drives.put(replace(drive, sighting=new), note)


def _is_first_sight(drive: Drive) -> bool:
    """One that is found under a guest cannot be read, but a change of it must show."""
    unseen = drive.serial is None and drive.sighting.insertion is None
    return drive.state is State.UNMANAGED or (unseen and drive.state is State.IN_USE)


def _confusable_serials(
    drives: Drives, readings: Mapping[str, Reading], changes: Changes
) -> set[str]:
    """Find equal serial numbers whose drives may have changed places, with harm."""
    unsure = collections.defaultdict(list)
    in_slots = drives.in_slots.copy()
    for drive in drives.all():
        in_slot = in_slots.get(drive.address) is drive
        reading = readings.get(drive.address) if in_slot else None
        if reading and reading.present:
            first_read = drive.sighting.insertion is None and not drive.sighting.doubt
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


def in_doubt(drive: Drive, why: str) -> str:
    return (
        f"slot {drive.address} should hold {drive.name}, but {why} and the hardware "
        "may have changed. Check the slot, and run 'nova-pcicare device confirm "
        f"{drive.address}'"
    )


def misplaced(address: str, expected: Drive | None, now_at: str | None) -> str:
    """Say which drive a slot's server needs, where that is, and the cures."""
    name = expected.name if expected else "the drive of its server"
    where = f"now in {now_at}" if now_at else "not found on this host"
    return (
        f"slot {address} should hold {name}, which is {where}. Put it back, or run "
        f"'nova-pcicare device replace {address}' to give the server another drive "
        "in that slot, erased first"
    )
