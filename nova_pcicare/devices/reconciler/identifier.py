"""Reads which drive is in a slot."""

from __future__ import annotations

import collections
from collections.abc import Iterable
import contextlib
import dataclasses
import threading

from nova_pcicare.cleaners.base import Device, HostFault
from nova_pcicare.cleaners.registry import Registry
from nova_pcicare.devices.host import Host, Unreachable
from nova_pcicare.devices.nicety import Nicety
from nova_pcicare.devices.reconciler.shield import Shield
from nova_pcicare.devices.rules.drive import Drive
from nova_pcicare.devices.rules.identity import Reading


class Identifier:
    def __init__(self, host: Host, cleaners: Registry, shield: Shield) -> None:
        self._host = host
        self._cleaners = cleaners
        self._shield = shield
        self._probed: dict[str, Reading] = {}
        self._turns: dict[str, threading.Lock] = collections.defaultdict(threading.Lock)
        #: The slots whose last probe failed by a fault of the host.
        self.faults: dict[str, HostFault] = {}
        self._some_are_nameless = False
        self._pcie_serials: dict[tuple[str, str | None], str | None] = {}

    def expect(self, drives: Iterable[Drive]) -> None:
        """PCIe serial numbers take root, so they are read only while they can help."""
        self._some_are_nameless = any(
            drive.serial is None and drive.server_uuid for drive in drives
        )

    def read(self, device: Device) -> Reading:
        """Read what can be read at once, even under a guest."""
        presence = self._host.presence(device.address)
        if not presence.present:
            return Reading(present=False)
        if not self._cleaners.identifies(device):
            return Reading(insertion=presence.insertion)
        serial = self._cleaners.identify(device)
        final = serial is not None or not self._cleaners.probes(device)
        probed = self._probed.get(device.address)
        if serial is None and probed and probed.insertion == presence.insertion:
            serial, final = probed.serial, True
        pcie_serial = self._pcie_serial(device, presence.insertion)
        return Reading(True, presence.insertion, serial, True, final, pcie_serial)

    def _pcie_serial(self, device: Device, insertion: str | None) -> str | None:
        key = device.address, insertion
        if insertion and self._some_are_nameless and key not in self._pcie_serials:
            found = None
            with Nicety(f"read the PCIe serial number of {device.address}"):
                found = self._cleaners.pcie_serial(device)
            self._pcie_serials[key] = found
        return self._pcie_serials.get(key)

    def turn(self, address: str) -> contextlib.AbstractContextManager[object]:
        """Exclude other probes of a slot, and so the start of a guest on it."""
        return self._turns[address]

    def establish(
        self, device: Device, expected: Drive | None = None, if_idle: bool = False
    ) -> Reading:
        """Probe if that is needed. No guest may have the device open.

        A probe borrows a drive from vfio-pci, so none is made while the hardware
        cannot have changed. It raises what a cleaner does. ``if_idle`` is for a
        caller that a guest's start may have overtaken.
        """
        with self._turns[device.address]:
            self.recorded(device.address)
            self.faults.pop(device.address, None)
            reading = self.read(device)
            if not reading.present:
                with contextlib.suppress(Unreachable):
                    self._host.poll()
                reading = self.read(device)
            if reading.final or (expected and reading.pins(expected)):
                return reading
            domain = self._host.domains().get(device.address) if if_idle else None
            if domain and domain.running:
                return reading
            try:
                with self._shield.working(device):
                    serial = self._cleaners.read_serial(device)
            except HostFault as fault:
                self.faults[device.address] = fault
                raise
            if self._host.presence(device.address).insertion != reading.insertion:
                return self.read(device)
            probed = dataclasses.replace(reading, serial=serial, final=True)
            self._probed[device.address] = probed
            return probed

    def recorded(self, address: str) -> None:
        """A probe that is tied to no insertion is good for one use only."""
        if (probed := self._probed.get(address)) and probed.insertion is None:
            self._probed.pop(address, None)
