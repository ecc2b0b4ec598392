"""Decodes identify and log pages, at the NVMe base specification's offsets.

A tenant has had the drive, so every page is untrusted: a decoder returns values
that are safe to compute with and to print, or raises ``BadPage``.
"""

from __future__ import annotations

import dataclasses
import enum
import struct

from nova_pcicare import errors

IDENTIFY_BYTES = 4096
LOG_BYTES = 512
MAX_NAMESPACES = 1023
MAX_DRIVE_BYTES = 1 << 52
BROADCAST = 0xFFFFFFFF

_WARNINGS = (
    "spare capacity is low",
    "temperature is out of range",
    "reliability is degraded",
    "media is read-only",
    "volatile memory backup failed",
    "persistent memory is unreliable",
    "bit 6",
    "bit 7",
)
READ_ONLY_MEDIA = _WARNINGS[3]


class BadPage(errors.DeviceUnfit):
    """The drive's answer breaks the specification, or one of our limits."""


def text(field: bytes) -> str:
    """Return an ASCII field without its padding or anything unprintable."""
    kept = field.partition(b"\0")[0].strip()
    return "".join(chr(byte) if 32 <= byte < 127 else "?" for byte in kept)


def _number(page: bytes, offset: int, size: int) -> int:
    return int.from_bytes(page[offset : offset + size], "little")


def _require(condition: bool, problem: str) -> None:
    if not condition:
        raise BadPage(f"The drive reports {problem}. Check its firmware.")


def _require_size(page: bytes, size: int) -> None:
    _require(len(page) == size, f"a page of {len(page)} bytes instead of {size}")


@dataclasses.dataclass(frozen=True)
class Controller:
    serial: str
    model: str
    firmware: str
    controller_id: int
    total_bytes: int
    unallocated_bytes: int
    # These keep the specification's names, to be looked up there.
    cmic: int
    mdts: int
    oacs: int
    oncs: int
    fna: int
    sanicap: int

    @classmethod
    def decode(cls, page: bytes) -> Controller:
        _require_size(page, IDENTIFY_BYTES)
        total, unallocated = _number(page, 280, 16), _number(page, 296, 16)
        _require(
            unallocated <= total <= MAX_DRIVE_BYTES,
            f"{unallocated} unallocated bytes of {total}",
        )
        return cls(
            serial=text(page[4:24]),
            model=text(page[24:64]),
            firmware=text(page[64:72]),
            controller_id=_number(page, 78, 2),
            total_bytes=total,
            unallocated_bytes=unallocated,
            cmic=page[76],
            mdts=page[77],
            oacs=_number(page, 256, 2),
            oncs=_number(page, 520, 2),
            fna=page[524],
            sanicap=_number(page, 328, 4),
        )

    @property
    def may_share_subsystem(self) -> bool:
        return bool(self.cmic & 0b10)

    @property
    def has_security(self) -> bool:
        return bool(self.oacs & 0b1)

    @property
    def can_format(self) -> bool:
        return bool(self.oacs & 0b10)

    @property
    def can_attach(self) -> bool:
        return bool(self.oacs & 0b1000)

    @property
    def can_create(self) -> bool:
        # QEMU sets the bit but can only attach, and reports no capacity.
        return self.can_attach and self.total_bytes > 0

    @property
    def can_sanitize(self) -> bool:
        return bool(self.sanicap & 0b111)

    @property
    def can_write_zeroes(self) -> bool:
        return bool(self.oncs & 0b1000)

    @property
    def can_format_crypto(self) -> bool:
        return self.can_format and bool(self.fna & 0b100)

    @property
    def formats_all_at_once(self) -> bool:
        """Say if a format reaches every namespace and may be broadcast."""
        return bool(self.fna & 0b11) and not self.fna & 0b1000


@dataclasses.dataclass(frozen=True)
class LbaFormat:
    index: int
    block_bytes: int
    metadata_bytes: int = 0
    #: Metadata travels at the end of each block, not in a buffer of its own.
    extended: bool = False
    #: The DPS field: the type of protection information, and its place.
    protection: int = 0

    @property
    def flbas(self) -> int:
        return self.index & 0xF | self.extended << 4 | self.index >> 4 << 5


def lba_formats(page: bytes) -> tuple[LbaFormat, ...]:
    """Return the usable formats that an Identify Namespace page offers."""
    _require_size(page, IDENTIFY_BYTES)
    count = page[25] + page[82] + 1
    _require(count <= 64, f"{count} LBA formats")
    entries = struct.iter_unpack("<HBx", page[128 : 128 + 4 * count])
    return tuple(
        LbaFormat(index, 1 << shift, metadata)
        for index, (metadata, shift) in enumerate(entries)
        if 9 <= shift <= 16
    )


@dataclasses.dataclass(frozen=True)
class Namespace:
    nsid: int
    blocks: int
    format: LbaFormat
    offered: tuple[LbaFormat, ...]
    shared: bool
    write_protected: bool
    attached: bool

    @classmethod
    def decode(cls, nsid: int, page: bytes, attached: bool = True) -> Namespace:
        offered = lba_formats(page)
        flbas = page[26]
        index = flbas & 0xF
        if page[25] + page[82] >= 16:
            index |= (flbas >> 5 & 0b11) << 4
        chosen = [entry for entry in offered if entry.index == index]
        _require(bool(chosen), f"the unusable LBA format {index} on namespace {nsid}")
        current = chosen[0]
        if current.metadata_bytes:
            current = dataclasses.replace(
                current,
                extended=bool(flbas & 0x10),
                protection=page[29] & 0xF if page[29] & 0b111 else 0,
            )
        blocks = _number(page, 0, 8)
        _require(
            0 < blocks * current.block_bytes <= MAX_DRIVE_BYTES,
            f"{blocks} blocks in namespace {nsid}",
        )
        shared, protected = bool(page[30] & 1), bool(page[99] & 1)
        return cls(nsid, blocks, current, offered, shared, protected, attached)

    @property
    def size_bytes(self) -> int:
        return self.blocks * self.format.block_bytes


def namespace_ids(page: bytes) -> list[int]:
    _require_size(page, IDENTIFY_BYTES)
    found = {nsid for (nsid,) in struct.iter_unpack("<I", page) if nsid}
    _require(BROADCAST not in found, "the broadcast ID as a namespace")
    # A full page may have a sequel, which we would miss.
    _require(not _number(page, 4092, 4), f"over {MAX_NAMESPACES} namespaces")
    return sorted(found)


def controller_ids(page: bytes) -> set[int]:
    _require_size(page, IDENTIFY_BYTES)
    count = _number(page, 0, 2)
    _require(count <= 2047, f"{count} controllers")
    return set(struct.unpack_from(f"<{count}H", page, 2))


def offline_secondary_ids(page: bytes) -> set[int]:
    _require_size(page, IDENTIFY_BYTES)
    _require(page[0] <= 127, f"{page[0]} secondary controllers")
    entries = struct.iter_unpack("<H2xB27x", page[32 : 32 + 32 * page[0]])
    return {controller for controller, state in entries if not state & 1}


def critical_warnings(page: bytes) -> list[str]:
    _require_size(page, LOG_BYTES)
    return [name for bit, name in enumerate(_WARNINGS) if page[0] >> bit & 1]


class SanitizeAction(enum.IntEnum):
    EXIT_FAILURE = 1
    BLOCK = 2
    OVERWRITE = 3
    CRYPTO = 4


class SanitizeState(enum.Enum):
    UNKNOWN = enum.auto()
    DONE = enum.auto()
    RUNNING = enum.auto()
    FAILED = enum.auto()


@dataclasses.dataclass(frozen=True)
class SanitizeLog:
    state: SanitizeState
    #: From 0 to 1, or None if the drive does not say.
    progress: float | None
    #: The action of the latest sanitize, or 0.
    action: int
    #: Seconds for each action that the drive has an estimate for.
    estimates: dict[int, int]

    @classmethod
    def decode(cls, page: bytes) -> SanitizeLog:
        _require_size(page, LOG_BYTES)
        progress, status, command, *seconds = struct.unpack_from("<HH4I", page)
        states = {
            1: SanitizeState.DONE,
            2: SanitizeState.RUNNING,
            3: SanitizeState.FAILED,
            4: SanitizeState.DONE,
        }
        actions = SanitizeAction.OVERWRITE, SanitizeAction.BLOCK, SanitizeAction.CRYPTO
        return cls(
            # The bits above the third are a count and flags: 0x101 is a success.
            state=states.get(status & 0b111, SanitizeState.UNKNOWN),
            progress=None if progress == 0xFFFF else progress / 0x10000,
            action=command & 0b111,
            estimates={
                action: estimate
                for action, estimate in zip(actions, seconds)
                if estimate != 0xFFFFFFFF
            },
        )


def locking_is_on(discovery: bytes) -> bool:
    """Say if a TCG Level 0 Discovery page shows locking enabled or engaged."""
    end = min(len(discovery), 4 + int.from_bytes(discovery[:4], "big"))
    offset = 48
    while offset + 5 <= end:
        feature, length, flags = struct.unpack_from(">HxBB", discovery, offset)
        if feature == 0x0002:
            return bool(flags & 0b110)
        offset += 4 + length
    return False
