"""Marks a guest's NVMe namespaces, with commands that even BusyBox has."""

from __future__ import annotations

from collections.abc import Callable
import secrets

#: Runs a shell line in a guest whose user may use sudo, and returns its output.
Shell = Callable[[str], str]

_MIB = 2**20
#: From the first MiB of a namespace to the last. Filling it could take hours.
_PLACES = 9


def namespaces(shell: Shell) -> dict[str, int]:
    """Return the size of each in MiB, by its device file."""
    listing = shell("grep -E ' nvme[0-9]+n[0-9]+$' /proc/partitions || true")
    rows = (line.split() for line in listing.splitlines())
    return {f"/dev/{name}": int(kib) // 1024 for _, _, kib, name in rows}


class Pattern:
    def __init__(self) -> None:
        self._mark = secrets.token_hex(16)

    def write(self, shell: Shell) -> None:
        """No two places get the same bytes."""
        for number, (device, mib) in enumerate(_places(shell)):
            shell(
                f"(yes {self._mark}-{number} || true) | head -c {_MIB} | "
                f"sudo dd of={device} bs={_MIB} seek={mib} conv=fsync"
            )

    def digests(self, shell: Shell) -> list[tuple[int, str]]:
        """Without the devices' names, since a guest may find them in another order."""
        return sorted(
            (mib, shell(f"{_read(device, mib)} | sha256sum").split()[0])
            for device, mib in _places(shell)
        )

    def found_at(self, shell: Shell) -> list[tuple[str, int]]:
        """Return the places that have any part of it."""
        count = f"(grep -ac {self._mark} || true)"
        return [
            place
            for place in _places(shell)
            if int(shell(f"{_read(*place)} | {count}"))
        ]


def _places(shell: Shell) -> list[tuple[str, int]]:
    return [
        (device, (size - 1) * step // (_PLACES - 1))
        for device, size in namespaces(shell).items()
        for step in range(_PLACES)
    ]


def _read(device: str, mib: int) -> str:
    return f"sudo dd if={device} bs={_MIB} skip={mib} count=1"
