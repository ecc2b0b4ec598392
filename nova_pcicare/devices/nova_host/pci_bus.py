"""Whether each PCI slot has a device, by libvirt's word and the kernel's."""

import os
import pathlib

from nova_pcicare.devices.nova_host.libvirt_view import LibvirtView
from nova_pcicare.devices.rules.facts import Presence

DEVICES = pathlib.Path("/sys/bus/pci/devices")
BOOT_ID = pathlib.Path("/proc/sys/kernel/random/boot_id")


class PciBus:
    def __init__(self, libvirt: LibvirtView) -> None:
        self._libvirt = libvirt
        self._devices = DEVICES
        self._boot = BOOT_ID.read_text().strip()
        self._listed: set[str] | None = None
        self._had_entry: set[str] = set()

    def poll(self) -> None:
        self._listed = self._libvirt.pci_addresses()

    def presence(self, address: str) -> Presence:
        if self._listed is not None and address not in self._listed:
            return Presence(present=False)
        try:
            # Sysfs gives a device that is plugged in again a new inode. A change of
            # driver, a reset and a restart of nova-compute all keep it.
            inode = os.stat(self._devices / address).st_ino
        except OSError:
            # Libvirt hears of a removal only through udev.
            return Presence(present=address not in self._had_entry)
        self._had_entry.add(address)
        return Presence(insertion=f"{self._boot}/{inode}")
