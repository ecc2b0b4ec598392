"""The features that a baseline holds. The privileged side sets no others."""

from __future__ import annotations

from collections.abc import Callable
import dataclasses

from nova_pcicare.hardware.nvme.pages import Controller

#: What Get Features can select.
CURRENT, DEFAULT, SAVED, CAPABILITIES = range(4)
SAVEABLE, CHANGEABLE = 0b001, 0b100
#: In the error recovery feature: a read of an unwritten block fails.
DULBE = 1 << 16
#: In the temperature threshold feature: the sensor, and over or under.
SENSOR_BITS, UNDER = 0x1F0000, 1 << 20


@dataclasses.dataclass(frozen=True)
class Feature:
    id: int
    name: str
    #: The bits of the command's result that are its value.
    mask: int
    of_a_namespace: bool = False
    data_bytes: int = 0
    #: If its data is a list: the bytes in an entry, and the value of an empty one.
    entries: tuple[int, int] | None = None
    #: Set Features takes the value this many bits up.
    shift_to_set: int = 0
    #: The kernel or the drive changes the current value, so only the saved counts.
    moves: bool = False
    # Asking for one that it lacks adds to a drive's error log.
    expected: Callable[[Controller], object] = lambda controller: True


LBA_RANGES = Feature(0x03, "LBA range type", 0x3F, True, 4096, entries=(64, -1))
TEMPERATURE = Feature(0x04, "temperature threshold", 0xFFFF)
ERROR_RECOVERY = Feature(0x05, "error recovery", 0x1FFFF, True)
ERROR_INJECTION = Feature(0xC0, "error injection", 0x7F, False, 4096, entries=(32, 0))
# Of OCP's Datacenter NVMe SSD Specification.
_OCP = (
    ERROR_INJECTION,
    Feature(0xC2, "end-of-life mode", 0b11, shift_to_set=30),
    Feature(0xC7, "power cap", 0x7F),
)
OCP_IDS = frozenset(feature.id for feature in _OCP)
_ALL = (
    Feature(0x01, "arbitration", 0xFFFFFF07),
    Feature(0x02, "power management", 0xFF, moves=True),
    LBA_RANGES,
    TEMPERATURE,
    ERROR_RECOVERY,
    Feature(0x06, "volatile write cache", 1, expected=lambda one: one.vwc & 1),
    Feature(0x08, "interrupt coalescing", 0xFFFF),
    Feature(0x0A, "write atomicity", 1),
    Feature(0x0B, "asynchronous events", 0xFFFFFFFF, moves=True),
    Feature(
        0x0C,
        "autonomous power state transition",
        1,
        data_bytes=256,
        moves=True,
        expected=lambda one: one.apsta & 1,
    ),
    Feature(0x10, "thermal management", 0xFFFFFFFF, expected=lambda one: one.hctma & 1),
    Feature(0x11, "non-operational power", 1, expected=lambda one: one.ctratt & 0b10),
    Feature(
        0x17,
        "sanitize configuration",
        1,
        expected=lambda one: one.can_sanitize and one.is_at_least(1, 4),
    ),
    Feature(0x82, "reservation notices", 0xE, True, expected=lambda c: c.can_reserve),
    Feature(0x83, "reservation persistence", 1, True, expected=lambda c: c.can_reserve),
    *_OCP,
)
BY_ID = {feature.id: feature for feature in _ALL}
