"""Everything that nova's user can ask of root. No argument is trusted."""

from __future__ import annotations

from collections.abc import Sequence
import os
import pathlib
from typing import Any

from oslo_config import cfg

from nova_pcicare import errors, privsep
from nova_pcicare.hardware import disk_users, host_udev, pci_address, writer_lock
from nova_pcicare.privsep import (
    block_stack,
    device_spec,
    disk,
    pci,
    pci_facts,
    signatures,
    udev_rule,
)
from nova_pcicare.privsep import reset as resets
from nova_pcicare.privsep.nvme import bulk, kernel_port, operations

_SECTOR = 512

_drives: dict[str, operations.Operations] = {}


@privsep.context.entrypoint
def accepted_addresses() -> list[str]:
    return [
        function.address
        for function in pci.functions()
        if device_spec.is_one_time_use(cfg.CONF, function)
    ]


@privsep.context.entrypoint
def forbidden_nodes(address: str) -> list[str]:
    function = _configured(address)
    controllers = sorted(path.name for path in function.path.glob("nvme/*"))
    nodes = [disk.DEV / name for name in (*controllers, *disk_users.disks(address))]
    if function.pci_class == pci.NVME_CLASS and not nodes:
        # A parked drive has none, and may get the numbers of any other.
        nodes = sorted(disk.DEV.glob("nvme[0-9]*"))
    # This asks a container's device cgroup too, and opens nothing.
    return [
        str(node)
        for node in nodes
        if not os.access(node, os.R_OK | os.W_OK) and node.exists()
    ]


@privsep.context.entrypoint
def nvme(address: str, lock: str, operation: str, arguments: Sequence[Any]) -> Any:
    function = _configured(address)
    if function.pci_class != pci.NVME_CLASS:
        raise errors.DeviceUnfit(f"{address} is not an NVMe controller.")
    drive = _drives.setdefault(
        address, operations.Operations(kernel_port.KernelPort(function))
    )
    lock_path = _lock_of(address, lock)
    if operation in operations.SHOWING_DISKS and function.binding()[0] != "nvme":
        _refresh_udev_rule()
    return drive.run(operation, arguments, lock_path)


@privsep.context.entrypoint
def refresh_udev_rule() -> tuple[list[str], str | None]:
    """Return the slots that it covers, or why it cannot be written."""
    return _refresh_udev_rule()


@privsep.context.entrypoint
def remove_udev_rule() -> None:
    udev_rule.remove()


@privsep.context.entrypoint
def take_from_host(address: str, tenants: Sequence[str]) -> None:
    """Cover a drive and deactivate what is on it. Its tenant has those slots too."""
    slots = {_configured(one).address for one in (address, *tenants)}
    stack = block_stack.around(address)
    block_stack.require_idle(stack, slots)
    _refresh_udev_rule([one for one in slots if block_stack.of_slot(one) & stack])
    # Anew, since udev may have been at work until the rule applied.
    stack = block_stack.around(address)
    block_stack.require_idle(stack, slots)
    block_stack.deactivate(stack)


@privsep.context.entrypoint
def reset(address: str, lock: str) -> str:
    function = _configured(address)
    if function.pci_class.startswith(pci.STORAGE_CLASS):
        raise errors.DeviceUnfit(
            f"{address} is a storage device, and a reset would leave its data. List "
            "a cleaner that erases it in [pcicare] cleaners."
        )
    with writer_lock.writing(_lock_of(address, lock)):
        return resets.run(function)


@privsep.context.entrypoint
def read_pci_facts(address: str, checks: Sequence[str]) -> dict[str, str]:
    return pci_facts.read(_configured(address), checks)


@privsep.context.entrypoint
def pcie_serial(address: str) -> str | None:
    return pci_facts.serial_number(_configured(address))


@privsep.context.entrypoint
def disk_size(address: str, name: str) -> int:
    with disk.opened(_configured(address).address, name) as descriptor:
        return disk.size(descriptor)


@privsep.context.entrypoint
def disk_signature(address: str, name: str) -> str | None:
    with disk.opened(_configured(address).address, name) as descriptor:
        return signatures.find(
            lambda offset, length: os.pread(descriptor, length, offset),
            disk.size(descriptor),
        )


@privsep.context.entrypoint
def disk_has_data(address: str, name: str, start: int, most: int) -> bool:
    with disk.opened(_configured(address).address, name) as descriptor:
        length = min(most, disk.size(descriptor) - start)
        return bulk.find_data(descriptor, start, length, _SECTOR, None) is not None


def _refresh_udev_rule(taken: Sequence[str] = ()) -> tuple[list[str], str | None]:
    """No erase waits for the rule: what the host activates is deactivated again."""
    try:
        return sorted(udev_rule.refresh(cfg.CONF, taken).slots), None
    except OSError as error:
        return [], host_udev.explained(f"The udev rule cannot be written ({error})")


def _configured(address: str) -> pci.Function:
    if not isinstance(address, str) or pci_address.parse(address) != address:
        raise errors.DeviceUnfit(f"{address!r} is not a PCI address in full.")
    function = pci.Function(address)
    if not function.path.exists():
        raise errors.HostFault(
            "bus",
            f"{address} is not on the PCI bus. Rescan the bus or power-cycle the host.",
        )
    if not device_spec.is_one_time_use(cfg.CONF, function):
        raise errors.HostFault(
            "privsep",
            f"{address} is not one_time_use in the [pci] device_spec that the "
            "privileged daemon read. Give it the same files as nova-compute, in "
            f"[{privsep.context.cfg_section}] helper_command.",
        )
    return function


def _lock_of(address: str, lock: str) -> pathlib.Path:
    """Accept only a lock that exists, so that root creates nothing for a caller.

    The caller has to name it: the default of ``$state_path`` is known only to nova.
    """
    path = pathlib.Path(lock)
    host = path.name.rpartition("_")[0]
    expected = writer_lock.path_for(path.parent.parent, host, address)
    if path != expected or not path.is_file():
        raise errors.HostFault(
            "state_dir", f"{lock!r} is not the writer lock of {address}."
        )
    return path
