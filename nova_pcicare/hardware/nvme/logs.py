"""Decodes the pages that show a drive's health, and what outlasts an erase.

As in ``pages``, every answer is untrusted.
"""

from __future__ import annotations

import dataclasses
import struct

from nova_pcicare.hardware.nvme import pages

BOOT_HEADER_BYTES = 16
RESERVATION_BYTES = 64
_BOOT_UNIT_BYTES = 128 << 10
_DATA_UNIT_BYTES = 512_000
# Counters have 128 bits, which few readers of JSON take.
_MOST = (1 << 63) - 1


@dataclasses.dataclass(frozen=True)
class Health:
    """The SMART log's counters. Their names are a public format."""

    percent_used: int
    #: None if the drive does not say.
    spare_percent: int | None
    bytes_read: int
    bytes_written: int
    media_errors: int
    power_on_hours: int
    unsafe_shutdowns: int

    @classmethod
    def decode(cls, page: bytes) -> Health:
        pages.require_size(page, pages.LOG_BYTES)

        def counter(offset: int, unit: int = 1) -> int:
            return min(pages.number(page, offset, 16) * unit, _MOST)

        spare, threshold = page[3], page[4]
        return cls(
            percent_used=page[5],
            # Virtual drives leave both at 0.
            spare_percent=spare if spare or threshold else None,
            bytes_read=counter(32, _DATA_UNIT_BYTES),
            bytes_written=counter(48, _DATA_UNIT_BYTES),
            media_errors=counter(160),
            power_on_hours=counter(128),
            unsafe_shutdowns=counter(144),
        )


def write_counts(health: bytes) -> tuple[int, int]:
    """Return Host Write Commands and Data Units Written."""
    pages.require_size(health, pages.LOG_BYTES)
    return pages.number(health, 80, 16), pages.number(health, 48, 16)


def temperature_sensors(health: bytes) -> list[int]:
    """Return the sensors that a drive has. 0 is its composite temperature."""
    pages.require_size(health, pages.LOG_BYTES)
    kelvins = struct.unpack_from("<8H", health, 200)
    return [0, *(sensor for sensor, reads in enumerate(kelvins, 1) if reads)]


@dataclasses.dataclass(frozen=True)
class FirmwareSlots:
    #: The slot that the running firmware came from.
    active: int
    #: The slot that the next reset activates, or 0.
    staged: int
    #: Of slots 1 to 7, and empty for an empty one.
    revisions: tuple[str, ...]

    @classmethod
    def decode(cls, page: bytes) -> FirmwareSlots:
        pages.require_size(page, pages.LOG_BYTES)
        revisions = tuple(_revision(page[at : at + 8]) for at in range(8, 64, 8))
        return cls(page[0] & 0b111, page[0] >> 4 & 0b111, revisions)

    def revision(self, slot: int) -> str:
        return self.revisions[slot - 1] if slot else ""

    @property
    def after_reset(self) -> int:
        return self.staged or self.active


def _revision(field: bytes) -> str:
    # An image must not pass for an empty slot by starting its name with a NUL.
    return pages.text(field) or ("?" if field.strip(b"\0 ") else "")


def prohibited(page: bytes) -> set[int]:
    """Return the opcodes or features in a Command and Feature Lockdown log."""
    pages.require_size(page, pages.LOG_BYTES)
    return set(page[4 : 4 + page[3]])


def boot_partitions(header: bytes) -> tuple[int, int]:
    """Return the size in bytes of each boot partition, and the active one."""
    pages.require_size(header, BOOT_HEADER_BYTES)
    info = pages.number(header, 4, 4)
    return (info & 0x7FFF) * _BOOT_UNIT_BYTES, info >> 31


def has_reservations(report: bytes) -> bool:
    """Say if a Reservation Report shows a reservation or a registered host."""
    pages.require_size(report, RESERVATION_BYTES)
    return bool(report[4] or pages.number(report, 5, 2))


def is_owned(discovery: bytes) -> bool | None:
    """Say if the Opal owner's password has been changed, if the drive tells."""
    flags = pages.tcg_flags(discovery, 0x0402)
    return None if flags is None else bool(flags & 1)
