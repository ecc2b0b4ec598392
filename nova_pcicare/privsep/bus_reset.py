"""Resets a whole card through its bridge, with the ioctls of ``linux/vfio.h``.

VFIO does that only for a caller that holds every function that it would affect, and
it saves and restores their configuration.
"""

from __future__ import annotations

from collections.abc import Sequence
import contextlib
import fcntl
import os
import struct

from nova_pcicare import errors
from nova_pcicare.privsep import disk, pci

_SET_IOMMU, _SET_CONTAINER, _GET_DEVICE, _HOT_RESET = 0x3B66, 0x3B68, 0x3B6A, 0x3B71
_TYPE1V2_IOMMU = 3


def attempt(function: pci.Function) -> str | None:
    """Reset the card, or say why that is not possible."""
    card = functions_of_card(function)
    if problem := _obstacle(function, card):
        return problem
    try:
        with contextlib.ExitStack() as undo:
            for one in card:
                undo.callback(one.bind, *one.binding())
                one.bind(pci.VFIO, one.binding()[1])
            _hot_reset(function, card)
    except (OSError, errors.PciCareError) as error:
        return f"VFIO refused it ({error})"
    return None


def functions_of_card(function: pci.Function) -> list[pci.Function]:
    """List those behind the same bridge, all of which the reset reaches."""
    bridge = function.path.resolve().parent
    return [one for one in pci.functions() if bridge in one.path.resolve().parents]


def _obstacle(function: pci.Function, card: Sequence[pci.Function]) -> str | None:
    slot = function.address.rpartition(".")[0]
    for one in card:
        driver = one.binding()[0]
        if not one.address.startswith(slot) or one.parent():
            return f"{one.address} is on the same bus"
        if one.pci_class.startswith(pci.STORAGE_CLASS):
            return f"{one.address} is a storage device"
        if driver not in ("", pci.VFIO):
            return f"the host's {driver} driver has {one.address}"
        if one.is_in_a_guest():
            return f"a guest has {one.address}"
        if not one.can_use_vfio():
            return "it needs an IOMMU and the vfio-pci module"
    return None


def _hot_reset(function: pci.Function, card: Sequence[pci.Function]) -> None:
    with contextlib.ExitStack() as opened:

        def held(descriptor: int) -> int:
            opened.callback(os.close, descriptor)
            return descriptor

        container = held(os.open(disk.DEV / "vfio/vfio", os.O_RDWR))
        groups = {
            name: held(os.open(disk.DEV / "vfio" / name, os.O_RDWR))
            for name in set(map(_group, card))
        }
        for group in groups.values():
            fcntl.ioctl(group, _SET_CONTAINER, struct.pack("i", container))
        fcntl.ioctl(container, _SET_IOMMU, _TYPE1V2_IOMMU)
        name = bytearray(f"{function.address}\0".encode())
        device = held(fcntl.ioctl(groups[_group(function)], _GET_DEVICE, name))
        request = struct.Struct(f"3I{len(groups)}i")
        message = request.pack(request.size, 0, len(groups), *groups.values())
        fcntl.ioctl(device, _HOT_RESET, message)


def _group(function: pci.Function) -> str:
    return (function.path / "iommu_group").resolve().name
