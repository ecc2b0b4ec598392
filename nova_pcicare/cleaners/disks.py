"""Reads storage devices other than NVMe drives, through the kernel's disks."""

from __future__ import annotations

from collections.abc import Callable
import threading
from typing import Any

from nova_pcicare import privsep
from nova_pcicare.cleaners import base
from nova_pcicare.cleaners.nvme import drive
from nova_pcicare.hardware import disk_users
from nova_pcicare.privsep import entrypoints, pci

_SLICE_BYTES = 256 << 20
_WITHOUT_DISKS = ("", pci.VFIO, "pci-stub")


def require_unused(device: base.Device) -> None:
    """Raise ``DeviceBusy`` if anything on the host has one of its disks."""
    if device.is_storage:
        for name in disk_users.disks(device.address):
            ask(entrypoints.disk_size, device.address, name)


class DiskReader(base.Reader):
    def supports(self, device: base.Device) -> bool:
        return device.is_storage and device.pci_class != pci.NVME_CLASS

    def read_serial(self, device: base.Device) -> str | None:
        return None

    def inspect(self, device: base.Device) -> base.Inspection | None:
        if pci.Function(device.address).binding()[0] in _WITHOUT_DISKS:
            unseen = "whatever is on its disks, which no driver of the host shows"
            return base.Inspection(signature=unseen)
        for name in disk_users.disks(device.address):
            if found := ask(entrypoints.disk_signature, device.address, name):
                return base.Inspection(signature=f"{found} on {name}")
        return None

    def find_data(self, job: base.Job) -> str | None:
        address = job.device.address
        for name in disk_users.disks(address):
            size = ask(entrypoints.disk_size, address, name)
            for start in range(0, size, _SLICE_BYTES):
                if job.stopping.is_set():
                    raise base.Interrupted("The search for data was stopped.")
                if ask(entrypoints.disk_has_data, address, name, start, _SLICE_BYTES):
                    return f"data with no signature on {name}"
                job.report_progress(start / size)
        return None


def ask(entrypoint: Callable[..., Any], *arguments: object) -> Any:
    """Call the privileged daemon, but do not wait for ever."""

    def call() -> Any:
        with privsep.explained():
            return entrypoint(*arguments)

    return drive.patiently(call, threading.Event(), drive.ANSWER_SECONDS)
