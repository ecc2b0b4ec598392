"""What the status checks know of this host, from its settings and from /sys."""

from __future__ import annotations

import pathlib
from typing import Any

import nova.conf
from nova.pci import whitelist as nova_whitelist
from nova.virt import node
import psutil

from nova_pcicare.cleaners.base import Device
from nova_pcicare.cleaners.registry import Registry
from nova_pcicare.devices.nova_host import device_spec
from nova_pcicare.findings import is_libvirt_host
from nova_pcicare.hardware import disk_users
from nova_pcicare.privsep import pci

CONF = nova.conf.CONF

PCI_DEVICES = pathlib.Path("/sys/bus/pci/devices")
_DEVICE_KEYS = ("address", "vendor_id", "product_id", "pci_class")
_PRIVILEGED_CLEANERS = {"nvme", "reset"}


def runs_libvirt_compute() -> bool:
    """Installers write ``compute_driver`` into controllers' files too."""
    has_database = CONF.api_database.connection or CONF.database.connection
    return is_libvirt_host(CONF) and bool(
        not has_database or node.read_local_node_uuid() or devices()
    )


def whitelist() -> Any:
    return nova_whitelist.Whitelist(CONF.pci.device_spec)


def has_one_time_use_specs() -> bool:
    return any(map(device_spec.is_one_time_use, whitelist().specs))


def sysfs(address: str) -> pathlib.Path:
    return PCI_DEVICES / address


def iommu_group(address: str) -> str | None:
    link = sysfs(address) / "iommu_group"
    return link.resolve().name if link.is_symlink() else None


def functions() -> list[dict[str, Any]]:
    """List every PCI function, with the keys of the libvirt driver's listing."""

    def number(path: pathlib.Path) -> str:
        return path.read_text().strip().removeprefix("0x")

    return [
        {
            "address": path.name,
            "vendor_id": number(path / "vendor"),
            "product_id": number(path / "device"),
            "pci_class": number(path / "class"),
            "parent_addr": (path / "physfn").resolve().name
            if (path / "physfn").exists()
            else None,
        }
        for path in sorted(PCI_DEVICES.glob("*"))
    ]


def offered() -> list[tuple[dict[str, Any], Any]]:
    """Pair each function that nova offers with its ``device_spec`` entry."""
    if not (is_libvirt_host(CONF) and CONF.pci.device_spec):
        return []
    specs = whitelist()
    pairs = ((found, device_spec.spec_of(specs, found)) for found in functions())
    return [(found, spec) for found, spec in pairs if spec]


def devices() -> list[Device]:
    """List the one-time-use devices."""
    return [
        Device(
            **{key: found[key] for key in _DEVICE_KEYS},
            resource_class=device_spec.resource_class(
                spec, found["vendor_id"], found["product_id"]
            ),
        )
        for found, spec in offered()
        if device_spec.is_one_time_use(spec)
    ]


def is_drive(device: Device) -> bool:
    return device.pci_class == pci.NVME_CLASS or bool(disk_users.disks(device.address))


def privileged_devices() -> list[Device]:
    """List those for which the privileged daemon is needed."""
    registry = Registry.from_conf(CONF)
    # Whichever cleaner a drive has, we read it and check that it is unused.
    return [
        device
        for device in devices()
        if (names := registry.step_names(device))
        and (_PRIVILEGED_CLEANERS.intersection(names) or is_drive(device))
    ]


def file_system(path: pathlib.Path) -> str:
    # Of mounts on one point, the last is the one in use.
    mounts: dict[pathlib.Path, str] = {
        pathlib.Path(mount.mountpoint): mount.fstype
        for mount in psutil.disk_partitions(all=True)
    }
    return next((mounts[at] for at in (path, *path.parents) if at in mounts), "")
