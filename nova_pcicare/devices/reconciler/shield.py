"""Keeps the host away from what tenants wrote on their drives.

A udev rule stops the host from reading their disks, what it has activated all the
same is deactivated, and an NVMe drive is parked on ``vfio-pci`` between our uses.
"""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterable, Iterator
import contextlib
import os
import threading

from oslo_log import log as logging

from nova_pcicare import errors, text
from nova_pcicare.cleaners import disks
from nova_pcicare.cleaners.base import Device
from nova_pcicare.cleaners.registry import Registry
from nova_pcicare.devices.host import Host, Refused
from nova_pcicare.devices.ledger.database import Ledger
from nova_pcicare.devices.rules.drive import Drive
from nova_pcicare.devices.rules.states import State
from nova_pcicare.hardware import disk_users, host_udev
from nova_pcicare.privsep import entrypoints, pci

LOG = logging.getLogger(__name__)

POLL_INTERVAL = 3


class Shield:
    def __init__(self, ledger: Ledger, host: Host, cleaners: Registry) -> None:
        self._ledger, self._host, self._cleaners = ledger, host, cleaners
        self._turns: dict[str, threading.Lock] = collections.defaultdict(threading.Lock)
        self._users: collections.Counter[str] = collections.Counter()
        #: Each drive is dealt with once, so that an operator can bind one by hand.
        self._settled: dict[str, object] = {}
        self._bus: object = None
        self._udev_obeys = False
        self._troubles: dict[str, str] = {}
        self._stopping = threading.Event()
        self._thread: threading.Thread | None = None

    def start(self, devices: Callable[[], list[Device]], enforcing: bool) -> None:
        """A dry run only writes the rule, since its own inspections need that."""

        def run() -> None:
            while not self._stopping.wait(POLL_INTERVAL):
                self.poll(devices(), enforcing)

        if self._thread is None:
            self._thread = threading.Thread(target=run, name="shield", daemon=True)
            self._thread.start()

    def stop(self) -> None:
        self._stopping.set()

    @contextlib.contextmanager
    def working(self, device: Device) -> Iterator[None]:
        """Keep a drive from being parked until we have finished with it."""
        address = device.address
        with self._turns[address]:
            self._users[address] += 1
        try:
            yield
        finally:
            with self._turns[address]:
                self._users[address] -= 1
                self._settled.pop(address, None)

    def take(self, device: Device) -> None:
        """Take a drive that is a tenant's, or is to be erased, from the host."""
        if self._is_drive(device) and disk_users.disks(device.address):
            records = self._records()
            record = records.get(device.address)
            tenant = record.server_uuid if record else None
            _take(device, [at for at in records if _goes_with(records[at], tenant)])

    def hand_over(self, devices: Iterable[Device]) -> None:
        """Raise ``Refused`` if the host holds a drive of a guest that is to start."""
        drives = list(filter(self._is_drive, devices))
        for drive in drives:
            address = drive.address
            with self._turns[address]:
                try:
                    if disk_users.disks(address):
                        _take(drive, [one.address for one in drives])
                except errors.PciCareError as error:
                    # A daemon that is down must not stop a guest whose drive is free.
                    busy = isinstance(error, errors.DeviceBusy)
                    if why := error if busy else disk_users.host_user(address):
                        raise Refused(f"device {address} is not free: {why}") from error
                # If this fails, libvirt binds the drive, as it does on stock nova.
                with self._reporting(f"Drive {address}"):
                    self._park(drive)

    def poll(self, devices: Iterable[Device], enforcing: bool) -> None:
        drives = list(filter(self._is_drive, devices))
        with self._reporting("The host"):
            if drives or host_udev.RULE.exists():
                self._follow_bus()
        for drive in drives if enforcing else ():
            with self._turns[drive.address], self._reporting(f"Drive {drive.address}"):
                self._settle(drive)

    def _is_drive(self, device: Device) -> bool:
        return device.is_storage and bool(self._cleaners.name_for(device))

    def _follow_bus(self) -> None:
        with os.scandir(pci.DEVICES) as entries:
            bus = {(entry.name, entry.inode()) for entry in entries}
        if bus != self._bus:
            _, problem = disks.ask(entrypoints.refresh_udev_rule)
            if problem := host_udev.out_of_reach() or problem:
                LOG.error("%s", problem)
            self._bus, self._udev_obeys = bus, not problem

    def _settle(self, drive: Device) -> None:
        address, function = drive.address, pci.Function(drive.address)
        if self._users[address] or function.is_in_a_guest():
            self._settled.pop(address, None)
            return
        insertion = self._host.presence(address).insertion
        circumstances = insertion, function.can_use_vfio(), self._udev_obeys
        if self._settled.get(address) == circumstances:
            return
        if function.binding()[0] not in ("", pci.VFIO):
            record = self._records().get(address)
            # It shows its serial number only until it is parked.
            if not (record and record.sighting.insertion == insertion):
                return
            if record.server_uuid:
                self.take(drive)
            covered, _ = disks.ask(entrypoints.refresh_udev_rule)
            # Without the rule, each return to the nvme driver would activate it anew.
            if self._udev_obeys and address in covered:
                self._park(drive)
        self._settled[address] = circumstances

    def _park(self, drive: Device) -> None:
        function = pci.Function(drive.address)
        on_nvme = function.binding()[0] == "nvme"
        if on_nvme and function.can_use_vfio() and not self._users[drive.address]:
            self._cleaners.park(drive)

    def _records(self) -> dict[str, Drive]:
        with self._ledger.reading() as tables:
            return tables.in_slots()

    @contextlib.contextmanager
    def _reporting(self, subject: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            trouble = text.one_line(error)
            if self._troubles.get(subject) != trouble:
                LOG.warning(
                    "%s is not yet shielded, and will be tried again: %s",
                    subject,
                    trouble,
                    exc_info=not isinstance(error, errors.PciCareError),
                )
            self._troubles[subject] = trouble
        else:
            self._troubles.pop(subject, None)


def _take(drive: Device, tenants_slots: Iterable[str]) -> None:
    on_the_host = list(filter(disk_users.disks, tenants_slots))
    disks.ask(entrypoints.take_from_host, drive.address, on_the_host)


def _goes_with(record: Drive, tenant: str | None) -> bool:
    """Drives of no known tenant go together once all of them are to be erased."""
    to_be_erased = record.state in (State.DIRTY, State.CLEANING) and not record.inspect
    same = record.present and record.server_uuid == tenant
    return same and bool(tenant or to_be_erased)
