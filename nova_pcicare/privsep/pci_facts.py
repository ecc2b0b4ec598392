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
from nova_pcicare.privsep import pci

_MOST_BYTES = 16 << 20
_COMMAND, _MEMORY_SPACE = 0x04, 0b10


def read(function: pci.Function, checks: Sequence[str]) -> dict[str, str]:
    """Leave out what the host forbids, or what is in use."""
    readers = {"ids": _ids, "vpd": _vpd, "rom": _rom}
    found = {}
    for check in checks:
        if check not in readers:
            raise errors.CleanFailed(f"{check!r} is not a check of a PCI function.")
        with contextlib.suppress(OSError, errors.DeviceBusy):
            found[check] = readers[check](function)
    return found


def _ids(function: pci.Function) -> str:
    # The files of these names show what the kernel read at boot.
    with (function.path / "config").open("rb", buffering=0) as config:
        header = config.read(64).ljust(64, b"\0")
    ids = struct.unpack_from("<HH4xB35xHH", header)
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
            # The kernel's answer for a blank ROM, and for VPD that is not valid.
            return "unreadable"
    return f"sha256:{digest.hexdigest()}"


@contextlib.contextmanager
def _awake(function: pci.Function) -> Iterator[None]:
    """VFIO powers an idle function down, and its ROM then reads as blank."""
    if function.read("power/control") != "auto":
        yield
        return
    (function.path / "power/control").write_text("on")
    try:
        yield
    finally:
        (function.path / "power/control").write_text("auto")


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
