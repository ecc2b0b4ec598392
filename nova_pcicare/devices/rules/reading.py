"""What was read from a slot, and whether that is the drive on record."""

import dataclasses
import enum

from nova_pcicare.devices.rules.record import Record


class Match(enum.Enum):
    SAME = enum.auto()
    OTHER = enum.auto()
    UNKNOWN = enum.auto()


@dataclasses.dataclass(frozen=True)
class Reading:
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
