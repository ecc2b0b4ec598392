"""Names what on the host uses the block devices of a PCI device.

It reads only /sys and /proc, so it needs no privilege. It cannot see a program
that merely has a device open: only an exclusive open finds those.
"""

from __future__ import annotations

from collections.abc import Iterator
import contextlib
import os
import pathlib
import re

_ROOT = pathlib.Path("/")
# With native multipath the controller has only a hidden path device, and the
# disk that people mount hangs under the subsystem.
_MULTIPATH_PATH = re.compile(r"(nvme\d+)c\d+(n\d+)")


def host_user(address: str, root: pathlib.Path = _ROOT) -> str | None:
    """Describe one user of a block device under this address, if there is any."""
    for disk in disks(address, root):
        user = disk_user(disk, root)
        if user:
            return user
    return None


def disks(address: str, root: pathlib.Path = _ROOT) -> list[str]:
    """Return the names of the whole disks under this address."""
    names = set()
    for link in (root / "sys/block").glob("*"):
        # Other drives' disks come and go.
        with contextlib.suppress(FileNotFoundError):
            if link.is_symlink() and address in os.readlink(link).split("/"):
                path = _MULTIPATH_PATH.fullmatch(link.name)
                names.add("".join(path.groups()) if path else link.name)
    return sorted(names)


def disk_user(disk: str, root: pathlib.Path = _ROOT) -> str | None:
    """Describe one user of this disk or of one of its partitions."""
    directory = root / "sys/block" / disk
    partitions = sorted(found.parent for found in directory.glob("*/partition"))
    for block in (directory, *partitions):
        if use := next(_holders(block, root), None) or mount_of(block, root):
            return f"/dev/{block.name} {use}"
    return None


def mount_of(block: pathlib.Path, root: pathlib.Path = _ROOT) -> str | None:
    """Say how a block device, given by its place in sysfs, is mounted or is swap."""
    finders = (_mounts, _swaps, _file_systems)
    return next((use for find in finders for use in find(block, root)), None)


def _text(path: pathlib.Path) -> str:
    try:
        return path.read_text(errors="replace").strip()
    except (FileNotFoundError, NotADirectoryError):
        return ""


def _holders(block: pathlib.Path, root: pathlib.Path) -> Iterator[str]:
    for link in sorted(block.glob("holders/*")):
        holder = root / "sys/block" / link.name
        name = _text(holder / "dm/name") or link.name
        if _text(holder / "dm/uuid").startswith("LVM-"):
            yield (
                f"is held by the LVM volume {name!r}. If it is a tenant's, run "
                "'vgchange -an' on its group"
            )
        elif link.name.startswith("md"):
            yield (
                f"is held by the md array {name!r}. If it is a tenant's, run "
                "'mdadm --stop' on it"
            )
        else:
            yield f"is held by {name!r}"


def _mounts(block: pathlib.Path, root: pathlib.Path) -> Iterator[str]:
    number = _text(block / "dev")
    # In a container that shares the host's process IDs, 1 has the host's mounts.
    for process in ("self", "1"):
        try:
            table = _text(root / "proc" / process / "mountinfo")
        except PermissionError:
            continue
        for line in table.split("\n"):
            fields = line.split(" ")
            # btrfs shows a device number of its own, so try the source too.
            if len(fields) > 8 and (
                fields[2] == number or fields[-2] == f"/dev/{block.name}"
            ):
                yield f"is mounted on {fields[4]!r}"


def _swaps(block: pathlib.Path, root: pathlib.Path) -> Iterator[str]:
    for line in _text(root / "proc/swaps").split("\n"):
        if line.split(" ")[0].rpartition("/")[2] == block.name:
            yield "is in use as swap"


def _file_systems(block: pathlib.Path, root: pathlib.Path) -> Iterator[str]:
    """Find mounts in any namespace: these file systems list theirs in sysfs."""
    listed = root / "sys/fs"
    for pattern in ("ext4", "xfs", "f2fs", "btrfs/*/devices"):
        if any(listed.glob(f"{pattern}/{block.name}")):
            kind = pattern.partition("/")[0]
            yield f"is mounted ({kind}) in another mount namespace"
