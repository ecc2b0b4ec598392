"""Builds the commands that several operations share."""

from __future__ import annotations

from nova_pcicare import errors
from nova_pcicare.hardware.nvme import pages, port

_GET_LOG = 0x02


def field(value: int, bits: int) -> int:
    """Keep a caller's number from spilling into the next field of a command."""
    if not isinstance(value, int) or not 0 <= value < 1 << bits:
        raise errors.CleanFailed(f"{value!r} does not fit a field of {bits} bits.")
    return value


def get_log(
    name: str,
    page: int,
    specific: int = 0,
    size: int = pages.LOG_BYTES,
    offset: int = 0,
    uuid_index: int = 0,
) -> port.Command:
    which = page | field(specific, 7) << 8 | size // 4 - 1 << 16
    dwords = (which, 0, offset, 0, uuid_index)
    return port.Command(
        f"to give {name}", _GET_LOG, pages.BROADCAST, dwords, bytes(size)
    )
