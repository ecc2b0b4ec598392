"""Zeroes a controller's memory buffer (CMB) and persistent memory region (PMR).

Both are windows in PCI memory that a guest can write, and that no format touches.
The driver has to let go first: it may keep queues there, and many kernels refuse
to map what a driver has claimed.
"""

from __future__ import annotations

from collections.abc import Iterator
import contextlib
import mmap

from nova_pcicare import errors
from nova_pcicare.privsep import pci

# Registers, as indexes of 32-bit words.
_CAP_HIGH, _CMBLOC, _CMBSZ, _CMBMSC = 0x04 // 4, 0x38 // 4, 0x3C // 4, 0x50 // 4
_PMRCAP, _PMRCTL, _PMRSTS = 0xE00 // 4, 0xE04 // 4, 0xE08 // 4
_HAS_PMR, _HAS_CMB = 1 << 24, 1 << 25
_PMR_NOT_READY = 1 << 8
# In PCI configuration space.
_FIRST_BAR, _CAPABILITIES, _IO_SPACE, _MSI_X = 0x10, 0x34, 1, 0x11
_PIECE_BYTES = 64 << 10
_CHECKED_BYTES = 64


def clear(function: pci.Function) -> list[str]:
    """Leave the function without a driver, and name the regions now zeroed."""
    # The kernel shows this attribute for a CMB, and a PMR needs a BAR to itself.
    may_have_memory = any(function.path.glob("nvme/*/cmb")) or _spare_bars(function)
    function.bind("", function.binding()[1])
    try:
        with _enabled(function), _mapped(function, 0) as window:
            registers = memoryview(window).cast("I")
            with registers:
                if registers[_CAP_HIGH] == 0xFFFFFFFF:
                    raise errors.CleanFailed("The controller does not answer.")
                return [
                    *_clear_buffer(function, registers),
                    *_clear_persistent(function, registers),
                ]
    except OSError as error:
        if isinstance(error, PermissionError) and not may_have_memory:
            return []  # Kernel lockdown, but there is nothing to map.
        raise _uncleared(f"it cannot be mapped ({error})") from error


def _spare_bars(function: pci.Function) -> set[int]:
    """Return the memory BARs that hold neither the registers nor MSI-X."""
    config = function.config(256)
    bars = {int(path.name[-1]) for path in function.path.glob("resource[2-5]")}
    bars = {bar for bar in bars if not config[_FIRST_BAR + 4 * bar] & _IO_SPACE}
    at = config[_CAPABILITIES] & 0xFC
    # A list that loops ends all the same.
    for _ in range(48):
        if at < 0x40:
            break
        if config[at] == _MSI_X:
            bars -= {place & 0b111 for place in config[at + 4 : at + 12 : 4]}
        at = config[at + 1] & 0xFC
    return bars


def _clear_buffer(function: pci.Function, registers: memoryview) -> list[str]:
    # Since NVMe 1.4 the size reads as 0 until the host asks for it.
    hidden = bool(registers[_CAP_HIGH] & _HAS_CMB)
    with _bit_set(registers, _CMBMSC) if hidden else contextlib.nullcontext():
        size, place = registers[_CMBSZ], registers[_CMBLOC]
        if not size >> 12:
            if hidden:
                raise _uncleared("the controller has a buffer but gives no size")
            return []
        unit = 4096 << 4 * (size >> 8 & 0xF)
        _zero(function, place & 0b111, (place >> 12) * unit, (size >> 12) * unit)
    return ["controller memory buffer"]


def _clear_persistent(function: pci.Function, registers: memoryview) -> list[str]:
    if not registers[_CAP_HIGH] & _HAS_PMR:
        return []
    with _bit_set(registers, _PMRCTL):
        if not pci.wait_until(
            lambda: not registers[_PMRSTS] & _PMR_NOT_READY, pci.RETURN_SECONDS
        ):
            raise _uncleared("the persistent region does not become ready")
        _zero(function, registers[_PMRCAP] >> 5 & 0b111, 0, None)
        # This read also makes the writes persistent.
        if registers[_PMRSTS] & 0xFFF:
            raise _uncleared("the persistent region reports an error")
    return ["persistent memory region"]


def _zero(function: pci.Function, bar: int, start: int, length: int | None) -> None:
    if bar == 0 and start < 0x2000:
        raise _uncleared("the controller places it over its own registers")
    with _mapped(function, bar) as window:
        if start >= len(window):
            raise _uncleared("the controller places it outside its BAR")
        end = len(window) if length is None else min(start + length, len(window))
        for offset in range(start, end, _PIECE_BYTES):
            stop = min(offset + _PIECE_BYTES, end)
            window[offset:stop] = bytes(stop - offset)
            # Reads from PCI memory are too slow to check every byte.
            first = window[offset : offset + _CHECKED_BYTES]
            if any(first + window[stop - _CHECKED_BYTES : stop]):
                raise _uncleared("it kept its contents")


@contextlib.contextmanager
def _bit_set(registers: memoryview, register: int) -> Iterator[None]:
    before = registers[register]
    registers[register] = before | 1
    try:
        yield
    finally:
        registers[register] = before


@contextlib.contextmanager
def _enabled(function: pci.Function) -> Iterator[None]:
    switch = function.path / "enable"
    switch.write_text("1")
    try:
        yield
    finally:
        switch.write_text("0")


def _mapped(function: pci.Function, bar: int) -> mmap.mmap:
    with (function.path / f"resource{bar}").open("r+b", buffering=0) as resource:
        return mmap.mmap(resource.fileno(), 0)


def _uncleared(reason: str) -> errors.DeviceUnfit:
    return errors.DeviceUnfit(
        f"The drive is erased, but its controller memory may hold a tenant's data: "
        f"{reason}. If it has no such memory, set [pcicare] "
        "nvme_clear_controller_memory = false."
    )
