"""What the host has built on a drive's disks: LVM volumes, md arrays and bcache.

It asks the kernel alone, since LVM's and md's tools would parse a tenant's metadata.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
import contextlib
import errno
import fcntl
import os
import pathlib
import struct

from nova_pcicare import errors
from nova_pcicare.hardware import disk_users
from nova_pcicare.privsep import disk, pci

BLOCKS = pathlib.Path("/sys/class/block")
_BUILT = ("dm-", "md", "bcache")
_STOP_SECONDS = 15.0

# struct dm_ioctl of linux/dm-ioctl.h: the version, its size, open_count and the name.
_DM = struct.Struct("=3II8xi20x128s136x")
_DM_REMOVE, _DM_STATUS = 0xC138FD04, 0xC138FD07


def of_slot(address: str) -> set[str]:
    """Name a slot's disks and their partitions."""
    disks = disk_users.disks(address)
    return {*disks, *(name for one in disks for name in _partitions(one))}


def around(address: str) -> set[str]:
    """Name every block device that is joined to a slot's disks, at any remove."""
    found: set[str] = set()
    new = of_slot(address)
    while new:
        found |= new
        new = {other for name in new for other in _neighbours(name)} - found
    return found


def is_mounted(address: str) -> bool:
    """Say, without opening it, if anything on the drive is mounted or is swap."""
    return any(map(_mount_of, around(address)))


def require_idle(stack: Collection[str], tenants: Collection[str]) -> None:
    """Raise ``DeviceBusy`` unless it is unused, and wholly on these slots' drives."""
    for name in sorted(stack):
        if mount := _mount_of(name):
            raise _busy(f"{_describe(name)} {mount}")
    own = {name for address in tenants for name in of_slot(address)}
    for name in sorted(set(stack) - own):
        if not name.startswith(_BUILT):
            raise _busy(
                f"a volume on it also lies on /dev/{name}, which is not that tenant's. "
                "Deactivate the volume if the host does not need it"
            )
    for name in sorted(stack):
        if _is_open(name):
            raise _busy(
                f"{_describe(name)} is open in a program, or mounted outside this "
                "container"
            )


def deactivate(stack: Collection[str]) -> None:
    """The kernel ends no device while it is open, so the top ones go first."""

    def left() -> list[str]:
        return [name for name in sorted(stack) if _is_built(name)]

    def all_stopped() -> bool:
        for name in left():
            try:
                _stop(name)
            except OSError as error:
                errors.raise_if_not_permitted(error)
        return not left()

    if not pci.wait_until(all_stopped, _STOP_SECONDS):
        names = ", ".join(map(_describe, left()))
        raise _busy(f"{names} cannot be deactivated. End whatever has it open")


def _busy(why: str) -> errors.DeviceBusy:
    return errors.DeviceBusy(f"The host uses the drive: {why}.")


def _names(paths: Iterable[pathlib.Path]) -> list[str]:
    # Devices come and go while they are listed.
    with contextlib.suppress(FileNotFoundError):
        return [path.name for path in paths]
    return []


def _partitions(name: str) -> list[str]:
    return _names(found.parent for found in (BLOCKS / name).glob("*/partition"))


def _holders(name: str) -> list[str]:
    return _names((BLOCKS / name).glob("holders/*"))


def _neighbours(name: str) -> list[str]:
    block = BLOCKS / name
    whole = [block.resolve().parent.name] if (block / "partition").exists() else []
    # A cache and the disks that it serves are joined only through their set.
    cached = (
        link.resolve().parent
        for cache_set in ("set", "cache")
        for member in ("cache", "bdev")
        for link in block.glob(f"bcache/{cache_set}/{member}[0-9]*")
    )
    below = _names(block.glob("slaves/*"))
    return [*whole, *_partitions(name), *_holders(name), *below, *_names(cached)]


def _dm_name(name: str) -> bytes | None:
    with contextlib.suppress(FileNotFoundError):
        return (BLOCKS / name / "dm/name").read_bytes().removesuffix(b"\n")
    return None


def _describe(name: str) -> str:
    volume = _dm_name(name)
    return f"volume {volume.decode(errors='replace')!r}" if volume else f"/dev/{name}"


def _mount_of(name: str) -> str | None:
    return disk_users.mount_of(BLOCKS / name)


def _is_claimed(name: str) -> bool:
    return bool(_holders(name)) or _is_bcache_member(name)


def _is_bcache_member(name: str) -> bool:
    directory = BLOCKS / name / "bcache"
    return directory.exists() and not directory.is_symlink()


def _is_built(name: str) -> bool:
    # An array that has been stopped can stay listed, without members.
    has_members = bool(_names((BLOCKS / name).glob("slaves/*")))
    return has_members or bool(_dm_name(name)) or _is_bcache_member(name)


def _is_open(name: str) -> bool:
    try:
        if _dm_name(name):
            return _device_mapper(_DM_STATUS, name) > len(_holders(name))
        if not any(map(_is_claimed, (name, *_partitions(name)))):
            os.close(os.open(disk.DEV / name, os.O_RDONLY | os.O_EXCL))
    except OSError as error:
        errors.raise_if_not_permitted(error)
        return error.errno == errno.EBUSY
    return False


def _stop(name: str) -> None:
    block = BLOCKS / name
    if _is_bcache_member(name):
        is_cache = (block / "bcache/set").exists()
        (block / "bcache" / ("set/stop" if is_cache else "stop")).write_text("1")
    elif _dm_name(name):
        _device_mapper(_DM_REMOVE, name)
    elif (block / "md").exists():
        (block / "md/array_state").write_text("clear")


def _device_mapper(request: int, name: str) -> int:
    """Return how many times the device is open."""
    message = bytearray(_DM.pack(4, 0, 0, _DM.size, 0, _dm_name(name) or b""))
    with (disk.DEV / "mapper/control").open("r+b", buffering=0) as control:
        fcntl.ioctl(control, request, message)
    return int(_DM.unpack(message)[4])
