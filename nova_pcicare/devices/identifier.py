"""Reads which drive is in a slot, and compares that with a record."""

import collections
import contextlib
import dataclasses
import enum
import threading

from nova_pcicare.cleaners.base import Device
from nova_pcicare.cleaners.roster import Roster
from nova_pcicare.devices.host import Host, Unreachable
from nova_pcicare.devices.record import Record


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


class Identifier:
    def __init__(self, host: Host, roster: Roster) -> None:
        self._host = host
        self._roster = roster
        self._probed: dict[str, Reading] = {}
        self._turns: dict[str, threading.Lock] = collections.defaultdict(threading.Lock)

    def read(self, device: Device) -> Reading:
        """Read what can be read at once, even under a guest."""
        presence = self._host.presence(device.address)
        if not presence.present:
            return Reading(present=False)
        if not self._roster.identifies(device):
            return Reading(insertion=presence.insertion)
        serial = self._roster.identify(device)
        probed = self._probed.get(device.address)
        if serial is None and probed and probed.insertion == presence.insertion:
            return probed
        final = serial is not None or not self._roster.probes(device)
        return Reading(True, presence.insertion, serial, True, final)

    def establish(self, device: Device, expected: Record | None = None) -> Reading:
        """Probe if that is needed. No guest may have the device open.

        A probe borrows a drive from vfio-pci, so none is made while the hardware
        cannot have changed. It raises what a cleaner does.
        """
        with self._turns[device.address]:
            self.recorded(device.address)
            reading = self.read(device)
            if not reading.present:
                with contextlib.suppress(Unreachable):
                    self._host.poll()
                reading = self.read(device)
            if reading.final or (expected and reading.pins(expected)):
                return reading
            serial = self._roster.read_serial(device)
            if self._host.presence(device.address).insertion != reading.insertion:
                return self.read(device)
            probed = dataclasses.replace(reading, serial=serial, final=True)
            self._probed[device.address] = probed
            return probed

    def recorded(self, address: str) -> None:
        """A probe that is tied to no insertion is good for one use only."""
        if (probed := self._probed.get(address)) and probed.insertion is None:
            self._probed.pop(address, None)
