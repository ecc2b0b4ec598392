"""Reads what a reset leaves as it was: a function's IDs, VPD and option ROM.

A tenant may have written the last two, so callers get only digests.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
import contextlib
import hashlib
import os
import pathlib
import struct

from nova_pcicare import errors
from nova_pcicare.privsep import pci, reset

#: The kernel gives the same error for a blank ROM, for VPD that is not valid, and
#: for a card that is still booting.
BLANK = "blank"

_MOST_BYTES = 16 << 20
_COMMAND, _MEMORY_SPACE = 0x04, 0b10
_CONFIG_BYTES, _FIRST_EXTENDED, _DEVICE_SERIAL_NUMBER = 4096, 0x100, 0x0003


def read(function: pci.Function, checks: Sequence[str]) -> dict[str, str]:
    """Leave out what the host forbids, and what is in use or asleep."""
    readers = {"ids": _ids, "vpd": _vpd, "rom": _rom}
    found = {}
    for check in checks:
        if check not in readers:
            raise errors.CleanFailed(f"{check!r} is not a check of a PCI function.")
        with contextlib.suppress(OSError, errors.PciCareError):
            found[check] = readers[check](function)
    return found


def serial_number(function: pci.Function) -> str | None:
    """Return its PCI Express Device Serial Number, which not every device has."""
    config, at = function.config(_CONFIG_BYTES), _FIRST_EXTENDED
    # Bounded, since a list can be a ring.
    for _ in range(_CONFIG_BYTES // 4):
        if not _FIRST_EXTENDED <= at <= _CONFIG_BYTES - 12:
            break
        kind, link, number = struct.unpack_from("<HHQ", config, at)
        if kind == _DEVICE_SERIAL_NUMBER:
            return f"{number:016x}" if 0 < number < 2**64 - 1 else None
        at = link >> 4 & ~0b11
    return None


def _ids(function: pci.Function) -> str:
    # The files of these names show what the kernel read at boot.
    ids = struct.unpack_from("<HH4xB35xHH", function.config(64))
    return "{:04x}:{:04x} revision {:02x} subsystem {:04x}:{:04x}".format(*ids)


def _vpd(function: pci.Function) -> str:
    path = function.path / "vpd"
    if not path.exists():
        return "none"
    with _awake(function):
        return _digest(path)


def _rom(function: pci.Function) -> str:
    path = function.path / "rom"
    if not path.exists():
        return "none"
    with _awake(function), _decoding_memory(function), _rom_shown(path):
        return _digest(path)


def _digest(path: pathlib.Path) -> str:
    digest, size = hashlib.sha256(), 0
    with path.open("rb", buffering=0) as file:
        try:
            while size < _MOST_BYTES and (piece := file.read(64 << 10)):
                digest.update(piece)
                size += len(piece)
        except PermissionError:
            raise
        except OSError:
            return BLANK
    return f"sha256:{digest.hexdigest()}"


@contextlib.contextmanager
def _awake(function: pci.Function) -> Iterator[None]:
    """VFIO powers an idle function down, and its ROM then reads as blank."""
    with contextlib.ExitStack() as undo:
        if function.read("power/control") == "auto":
            (function.path / "power/control").write_text("on")
            undo.callback((function.path / "power/control").write_text, "auto")
        if _is_asleep(function) and function.binding()[0] == pci.VFIO:
            # Before Linux 5.19 it does so by hand, and a reset is what wakes it. That
            # loses nothing, since VFIO resets it whenever it is opened or closed.
            reset.run(function)
        if _is_asleep(function):
            raise errors.DeviceBusy(f"{function.address} is asleep.")
        yield


def _is_asleep(function: pci.Function) -> bool:
    return function.read("power_state") in ("D1", "D2", "D3hot", "D3cold")


@contextlib.contextmanager
def _decoding_memory(function: pci.Function) -> Iterator[None]:
    # Some cards share the ROM's decoder with their other memory.
    function.require_idle()
    with (function.path / "config").open("r+b", buffering=0) as config:
        (command,) = os.pread(config.fileno(), 1, _COMMAND)
        if command & _MEMORY_SPACE:
            yield
            return
        os.pwrite(config.fileno(), bytes([command | _MEMORY_SPACE]), _COMMAND)
        try:
            yield
        finally:
            os.pwrite(config.fileno(), bytes([command]), _COMMAND)


@contextlib.contextmanager
def _rom_shown(path: pathlib.Path) -> Iterator[None]:
    _switch_rom(path, b"1\n")
    try:
        yield
    finally:
        _switch_rom(path, b"0\n")


def _switch_rom(path: pathlib.Path, word: bytes) -> None:
    """This only tells the kernel whether to show the ROM. It writes none of it."""
    with path.open("r+b", buffering=0) as file:
        file.write(word)
