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
#: I/O command sets.
BLOCKS, KEY_VALUE, ZONED = range(3)

_OCP_UUID = bytes.fromhex("c194d55be0944794a21d29998f56be6f")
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
TEMPERATURE_WARNING, READ_ONLY_MEDIA = _WARNINGS[1], _WARNINGS[3]


class BadPage(errors.DeviceUnfit):
    """The drive's answer breaks the specification, or one of our limits."""


def text(field: bytes) -> str:
    """Return an ASCII field without its padding or anything unprintable."""
    kept = field.partition(b"\0")[0].strip()
    return "".join(chr(byte) if 32 <= byte < 127 else "?" for byte in kept)


def number(page: bytes, offset: int, size: int) -> int:
    return int.from_bytes(page[offset : offset + size], "little")


def require(condition: bool, problem: str) -> None:
    if not condition:
        raise BadPage(f"The drive reports {problem}. Check its firmware.")


def require_size(page: bytes, size: int) -> None:
    require(len(page) == size, f"a page of {len(page)} bytes instead of {size}")


@dataclasses.dataclass(frozen=True)
class Controller:
    serial: str
    model: str
    firmware: str
    controller_id: int
    total_bytes: int
    unallocated_bytes: int
    # These keep the specification's names, to be looked up there.
    vid: int
    ver: int
    nn: int
    ctratt: int
    apsta: int
    hctma: int
    vwc: int
    cmic: int
    mdts: int
    oacs: int
    oncs: int
    fna: int
    sanicap: int

    @classmethod
    def decode(cls, page: bytes) -> Controller:
        require_size(page, IDENTIFY_BYTES)
        total, unallocated = number(page, 280, 16), number(page, 296, 16)
        require(
            unallocated <= total <= MAX_DRIVE_BYTES,
            f"{unallocated} unallocated bytes of {total}",
        )
        return cls(
            serial=text(page[4:24]),
            model=text(page[24:64]),
            firmware=text(page[64:72]),
            controller_id=number(page, 78, 2),
            total_bytes=total,
            unallocated_bytes=unallocated,
            vid=number(page, 0, 2),
            ver=number(page, 80, 4),
            nn=number(page, 516, 4),
            ctratt=number(page, 96, 4),
            apsta=page[265],
            hctma=number(page, 322, 2),
            vwc=page[525],
            cmic=page[76],
            mdts=page[77],
            oacs=number(page, 256, 2),
            oncs=number(page, 520, 2),
            fna=page[524],
            sanicap=number(page, 328, 4),
        )

    def is_at_least(self, major: int, minor: int) -> bool:
        """Compare its NVMe version. Before 1.2, drives may report none."""
        return self.ver >= major << 16 | minor << 8

    @property
    def can_list_namespaces(self) -> bool:
        # NVMe 1.0 takes the request for a list as one for another page.
        return self.is_at_least(1, 1) or self.can_attach or self.nn > MAX_NAMESPACES

    @property
    def may_share_subsystem(self) -> bool:
        return bool(self.cmic & 0b10)

    @property
    def has_uuid_list(self) -> bool:
        return bool(self.ctratt & 1 << 9)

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
    def can_lock_down(self) -> bool:
        return bool(self.oacs & 1 << 10)

    @property
    def can_save_features(self) -> bool:
        return bool(self.oncs & 1 << 4)

    @property
    def can_reserve(self) -> bool:
        return bool(self.oncs & 1 << 5)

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
    require_size(page, IDENTIFY_BYTES)
    count = page[25] + page[82] + 1
    require(count <= 64, f"{count} LBA formats")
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
        require(bool(chosen), f"the unusable LBA format {index} on namespace {nsid}")
        current = chosen[0]
        if current.metadata_bytes:
            current = dataclasses.replace(
                current,
                extended=bool(flbas & 0x10),
                protection=page[29] & 0xF if page[29] & 0b111 else 0,
            )
        blocks = number(page, 0, 8)
        require(
            0 < blocks * current.block_bytes <= MAX_DRIVE_BYTES,
            f"{blocks} blocks in namespace {nsid}",
        )
        shared, protected = bool(page[30] & 1), bool(page[99] & 1)
        return cls(nsid, blocks, current, offered, shared, protected, attached)

    @property
    def size_bytes(self) -> int:
        return self.blocks * self.format.block_bytes


def namespace_ids(page: bytes) -> list[int]:
    require_size(page, IDENTIFY_BYTES)
    used = -(-len(page.rstrip(b"\0")) // 4)
    found = set(struct.unpack_from(f"<{used}I", page)) - {0}
    require(BROADCAST not in found, "the broadcast ID as a namespace")
    # A full page may have a sequel, which we would miss.
    require(not number(page, 4092, 4), f"over {MAX_NAMESPACES} namespaces")
    return sorted(found)


def is_active(page: bytes) -> bool:
    """Say if an Identify Namespace page is of a namespace that exists."""
    require_size(page, IDENTIFY_BYTES)
    return bool(number(page, 0, 8))


def command_set(descriptors: bytes) -> int:
    """Return the I/O command set in a namespace's identification descriptors."""
    require_size(descriptors, IDENTIFY_BYTES)
    offset = 0
    while offset + 5 <= len(descriptors) and descriptors[offset + 1]:
        if descriptors[offset] == 4:
            return descriptors[offset + 4]
        offset += 4 + descriptors[offset + 1]
    return BLOCKS


def controller_ids(page: bytes) -> set[int]:
    require_size(page, IDENTIFY_BYTES)
    count = number(page, 0, 2)
    require(count <= 2047, f"{count} controllers")
    return set(struct.unpack_from(f"<{count}H", page, 2))


def offline_secondary_ids(page: bytes) -> set[int]:
    require_size(page, IDENTIFY_BYTES)
    require(page[0] <= 127, f"{page[0]} secondary controllers")
    entries = struct.iter_unpack("<H2xB27x", page[32 : 32 + 32 * page[0]])
    return {controller for controller, state in entries if not state & 1}


def is_ocp_log(page: bytes) -> bool:
    """Say if log C0h is the one of OCP's Datacenter NVMe SSD Specification."""
    require_size(page, LOG_BYTES)
    return number(page, 496, 16) == 0xAFD514C97C6F4F9CA4F2BFEA2810AFC5


def ocp_uuid_index(page: bytes) -> int:
    """Return the place of OCP's UUID in a UUID list, or 0 if it has none."""
    require_size(page, IDENTIFY_BYTES)
    uuids = [page[at + 16 : at + 32] for at in range(32, IDENTIFY_BYTES, 32)]
    return uuids.index(_OCP_UUID) + 1 if _OCP_UUID in uuids else 0


def critical_warnings(page: bytes) -> list[str]:
    require_size(page, LOG_BYTES)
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
        require_size(page, LOG_BYTES)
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
                actions[index]: estimate
                for index, estimate in enumerate(seconds)
                if estimate != 0xFFFFFFFF
            },
        )


def locking_is_on(discovery: bytes) -> bool:
    """Say if a TCG Level 0 Discovery page shows locking enabled or engaged."""
    return bool((tcg_flags(discovery, 0x0002) or 0) & 0b110)


def tcg_flags(discovery: bytes, wanted: int) -> int | None:
    """Return the first byte of one feature of a TCG Level 0 Discovery page."""
    end = min(len(discovery), 4 + int.from_bytes(discovery[:4], "big"))
    offset = 48
    while offset + 5 <= end:
        feature, length, flags = struct.unpack_from(">HxBB", discovery, offset)
        if feature == wanted:
            return int(flags)
        offset += 4 + length
    return None
