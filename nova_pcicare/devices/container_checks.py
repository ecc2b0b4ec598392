"""Checks for what a container may lack of its host. They touch no device."""

from collections.abc import Sequence
import os
import pathlib

import nova.conf

from nova_pcicare import errors
from nova_pcicare.cleaners.base import Device
from nova_pcicare.cleaners.registry import Registry
from nova_pcicare.devices import this_host
from nova_pcicare.findings import Findings, failure, skipped, warning
from nova_pcicare.privsep import pci, signatures

CONF = nova.conf.CONF

PID_NAMESPACE = pathlib.Path("/proc/self/ns/pid")
# The kernel gives its first PID namespace a fixed number, PROC_PID_INIT_INO.
_HOSTS_PID_NAMESPACE = f"pid:[{0xEFFFFFFC}]"
_BLANK_DISK_BYTES = 1 << 20


def host_access() -> Findings:
    if not this_host.devices():
        yield skipped("this host has no one-time-use device")
        return
    devices = this_host.privileged_devices()
    yield from _sysfs(devices)
    if any(map(this_host.is_drive, devices)):
        yield from _drives()
    metrics = CONF.pcicare.metrics_file
    if metrics and not os.access(pathlib.Path(metrics).parent, os.W_OK):
        yield warning(
            f"[pcicare] metrics_file cannot be written. Create or mount the directory "
            f"of {metrics}, and let nova's user write to it."
        )


def _sysfs(devices: Sequence[Device]) -> Findings:
    registry = Registry.from_conf(CONF)
    rebound = [device for device in devices if device.pci_class == pci.NVME_CLASS]
    reset = [device for device in devices if registry.name_for(device) == "reset"]
    if rebound and not (this_host.PCI_DEVICES.parent / "drivers/nvme").exists():
        yield failure(
            "The nvme module is not loaded, so NVMe drives wait. Run 'modprobe nvme' "
            "on the host, and list it in /etc/modules-load.d."
        )
    if any(
        os.statvfs(this_host.sysfs(device.address)).f_flag & os.ST_RDONLY
        for device in rebound + reset
    ):
        yield failure(
            "/sys is read-only, so no device can be bound to a driver or reset. Make "
            "the container privileged, or mount the host's /sys writable."
        )


def _drives() -> Findings:
    try:
        signatures.find(lambda offset, length: bytes(length), _BLANK_DISK_BYTES)
    except errors.HostFault as error:
        yield failure(error)
    # There is one devtmpfs, so any mount of it shows the host's devices.
    if this_host.file_system(pathlib.Path("/dev")) != "devtmpfs":
        yield failure(
            "/dev is not the host's, so a drive that changes drivers never appears "
            "in it. Mount the host's /dev in the container."
        )
    if os.readlink(PID_NAMESPACE) != _HOSTS_PID_NAMESPACE:
        yield warning(
            "This is not the host's PID namespace, so some of the host's mounts "
            "cannot be listed, and only an exclusive open finds a drive in use. Share "
            "it with the container if your installer can."
        )
