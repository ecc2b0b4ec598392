"""A simulated NVMe controller, written from the specification.

It stands behind the same command interface as the kernel, shares no encoding with
the cleaner, and can lie, stall and fail. ``simulated_drives`` plugs it in.
"""

from __future__ import annotations

import dataclasses
import hashlib
import struct
import time

from nova_pcicare.cleaners import base
from nova_pcicare.hardware.nvme import port

MIB = 1 << 20
ALL = 0xFFFFFFFF
PAGE = 4096
#: (metadata bytes, log2 of the block size)
FORMATS = ((0, 9), (8, 9), (0, 12), (64, 12))
CRYPTO, BLOCK, OVERWRITE = 1, 2, 4


class Media:
    """Sparse bytes. What was never written reads as zeros, or as keyed noise."""

    def __init__(self):
        self.pages = {}
        self.key = None

    def _page(self, number):
        if number in self.pages:
            return self.pages[number]
        if self.key is None:
            return bytes(PAGE)
        return hashlib.shake_128(f"{self.key} {number}".encode()).digest(PAGE)

    def read(self, offset, length):
        numbers = range(offset // PAGE, -(-(offset + length) // PAGE))
        return b"".join(map(self._page, numbers))[offset % PAGE :][:length]

    def write(self, offset, data):
        first, skip = divmod(offset, PAGE)
        old = self.read(first * PAGE, -(-(skip + len(data)) // PAGE) * PAGE)
        new = old[:skip] + data + old[skip + len(data) :]
        for at in range(0, len(new), PAGE):
            self.pages[first + at // PAGE] = new[at : at + PAGE]

    def erase(self, start, end):
        self.pages = {
            n: p for n, p in self.pages.items() if not start <= n * PAGE < end
        }


@dataclasses.dataclass
class Namespace:
    #: The allocation units that it owns, in order.
    units: list
    flbas: int = 0
    dps: int = 0
    shared: bool = False
    write_protected: bool = False
    controllers: set = dataclasses.field(default_factory=set)

    @property
    def sizes(self):
        metadata, shift = FORMATS[self.flbas & 0xF]
        return 1 << shift, metadata


@dataclasses.dataclass
class SimulatedDrive:
    serial: str = "SIM0001"
    capacity: int = MIB
    #: The first namespaces, as sixteenths of the capacity.
    shares: tuple = (16,)
    sanicap: int = CRYPTO | BLOCK | OVERWRITE
    fna: int = 0b100
    has_format: bool = True
    has_management: bool = True
    has_write_zeroes: bool = True
    max_namespaces: int = 8
    write_zeroes_limit: int = 1 << 16
    multi_controller: bool = False
    offline_secondaries: tuple = ()
    #: The flags of the TCG locking feature, if it has one.
    locking: int | None = None
    critical_warning: int = 0
    driver: str = "nvme"
    override: str = ""
    host_user: str | None = None
    memory: bytes = b""
    #: How long a sanitize or a format takes.
    firmware_seconds: float = 0
    estimate: int = ALL

    # Faults.
    #: Erases report success and leave this range of media bytes alone.
    keeps: range = range(0)
    drops_writes: bool = False
    #: "honest", "zeros", "stale" or "no-progress"
    log_style: str = "honest"
    stalls_at: float | None = None
    starts_late: float = 0
    failing_sanitizes: int = 0
    comes_up: bool = True
    #: Status to fail with, by ("admin" or "io", opcode).
    errors: dict = dataclasses.field(default_factory=dict)
    #: Called with each command first. It may block, or change the drive.
    before: object = None
    #: Called with each admin command and its answer, to return another answer.
    garble: object = None

    ID = 1

    def __post_init__(self):
        self.media = Media()
        self.unit = self.capacity // 16
        self.namespaces = {}
        self.sanitizes = []
        self.formats = []
        self.is_open = False
        self.sstat, self.scdw10 = 0, 0
        self._begins = None
        for share in self.shares:
            self.add_namespace(share)

    # What a tenant, an operator or a test does to it.

    def add_namespace(self, units, attached=True, **settings):
        nsid = min(set(range(1, len(self.namespaces) + 2)) - set(self.namespaces))
        self.namespaces[nsid] = Namespace(self._free()[:units], **settings)
        if attached:
            self.namespaces[nsid].controllers.add(self.ID)
        return nsid

    def fill(self, secret):
        """Put these bytes all over the media, allocated or not."""
        self.media.write(0, (secret * (self.capacity // len(secret) + 1)))
        self.media.erase(self.capacity, 2 * self.capacity)

    def holds(self, secret):
        pages = self.media.pages.values()
        return secret in self.memory or any(secret in page for page in pages)

    def layout(self):
        return {
            nsid: (len(one.units), one.flbas, one.dps, self.ID in one.controllers)
            for nsid, one in self.namespaces.items()
        }

    def start_sanitize(self, cdw10):
        self.sanitizes.append(cdw10)
        self._begins = time.monotonic() + self.starts_late

    # The port.

    def binding(self):
        return self.driver, self.override

    def bind(self, driver, override):
        if driver != self.driver:
            self._require_idle()
        self.driver, self.override = driver, override

    def open(self):
        self._require_idle()
        self.driver = "nvme" if self.comes_up else ""
        if not self.comes_up:
            raise base.CleanFailed("The controller did not come up.")
        self.is_open = True

    def close(self):
        self.is_open = False

    def claim(self, nsids):
        self._require_idle()

    def relative(self):
        return None

    def disk(self, nsid):
        return None

    def clear_memory(self):
        self.driver, self.memory = "", bytes(len(self.memory))
        return ["controller memory buffer"] if self.memory else []

    def admin(self, command):
        handlers = {0x02: self._log, 0x06: self._identify}
        if self.has_management:
            handlers |= {0x0D: self._manage, 0x15: self._attach}
        if self.has_format:
            handlers[0x80] = self._format
        if self.locking is not None:
            handlers[0x82] = self._discovery
        if self.sanicap:
            handlers[0x84] = self._sanitize
        answer = self._dispatch("admin", handlers, command)
        if isinstance(answer, int):
            return port.Completion(result=answer)
        data = bytes(answer or b"").ljust(len(command.data), b"\0")
        return port.Completion(data=self.garble(command, data) if self.garble else data)

    def io(self, command):
        handlers = {0x00: lambda *_: None, 0x01: self._write, 0x02: self._read}
        if self.has_write_zeroes:
            handlers[0x08] = self._write_zeroes
        return self._dispatch("io", handlers, command) or port.Completion()

    # The controller.

    def _require_idle(self):
        if self.host_user:
            raise base.DeviceBusy(f"The host uses the drive: {self.host_user}.")

    def _dispatch(self, queue, handlers, command):
        assert self.is_open
        if self.before:
            self.before(command)
        self._advance()
        kind = queue, command.opcode
        _check(command, kind not in self.errors, self.errors.get(kind))
        _check(command, command.opcode in handlers, 0x001)
        if kind not in (("admin", 0x02), ("admin", 0x06)):
            _check(command, self.sstat != 2, 0x01D)
            _check(command, self.sstat != 3 or kind == ("admin", 0x84), 0x01C)
        return handlers[command.opcode](command, *(*command.dwords, 0, 0, 0)[:3])

    def _free(self):
        taken = {unit for one in self.namespaces.values() for unit in one.units}
        return [unit for unit in range(16) if unit not in taken]

    def _blocks(self, namespace):
        return len(namespace.units) * (self.unit // sum(namespace.sizes))

    def _attached(self):
        return [n for n, one in self.namespaces.items() if self.ID in one.controllers]

    def _identify(self, command, cdw10, *_):
        cns, nsid = cdw10 & 0xFF, command.nsid
        _check(command, cns < 0x10 or self.has_management, 0x002)
        if cns == 0x01:
            return self._controller_page()
        if cns in (0x02, 0x10):
            ids = sorted(self._attached() if cns == 0x02 else self.namespaces)
            return struct.pack(f"<{len(ids)}I", *ids)
        if cns == 0x00 and nsid == ALL:
            return self._namespace_page(Namespace([]))
        if cns in (0x00, 0x11):
            known = nsid in (self._attached() if cns == 0x00 else self.namespaces)
            return self._namespace_page(self.namespaces[nsid]) if known else b""
        if cns == 0x12:
            _check(command, nsid in self.namespaces, 0x00B)
            ids = sorted(self.namespaces[nsid].controllers)
            return struct.pack(f"<{len(ids) + 1}H", len(ids), *ids)
        _check(command, cns == 0x15 and self.offline_secondaries, 0x002)
        numbers = (len(self.offline_secondaries), *self.offline_secondaries)
        return b"".join(struct.pack("<H30x", number) for number in numbers)

    def _controller_page(self):
        page = bytearray(4096)
        page[4:72] = f"{self.serial:20}{'Simulated drive':40}{'1.0':8}".encode()
        struct.pack_into("<BBH", page, 76, self.multi_controller << 1, 4, self.ID)
        page[256] = (
            (self.locking is not None) | self.has_format << 1 | self.has_management << 3
        )
        if self.has_management:
            free = len(self._free()) * self.unit
            struct.pack_into("<Q8xQ", page, 280, self.capacity, free)
        page[328] = self.sanicap
        oncs = self.has_write_zeroes << 3
        struct.pack_into("<IH2xB", page, 516, self.max_namespaces, oncs, self.fna)
        return page

    def _namespace_page(self, namespace):
        page = bytearray(4096)
        struct.pack_into("<2Q", page, 0, *[self._blocks(namespace)] * 2)
        page[25], page[26] = len(FORMATS) - 1, namespace.flbas
        page[29], page[30] = namespace.dps, namespace.shared
        page[99] = namespace.write_protected
        for index, entry in enumerate(FORMATS):
            struct.pack_into("<HB", page, 128 + 4 * index, *entry)
        return page

    def _log(self, command, cdw10, *_):
        _check(command, 4 * ((cdw10 >> 16) + 1) == len(command.data), 0x002)
        if cdw10 & 0xFF == 0x02:
            return bytes([self.critical_warning])
        _check(command, cdw10 & 0xFF == 0x81 and self.sanicap, 0x109)
        if self.log_style == "zeros":
            return b""
        status, progress = self.sstat, 0xFFFF
        if status == 2 and self.log_style == "honest":
            progress = int(self._progress() * 0xFFFE)
        if status == 1 or self.log_style == "stale":
            status = 0x101
        return struct.pack("<HH4I", progress, status, self.scdw10, *[self.estimate] * 3)

    def _discovery(self, command, cdw10, *_):
        _check(command, cdw10 == 0x01000100, 0x002)
        features = struct.pack(">HBBB11xHBBB11x", 1, 16, 12, 1, 2, 16, 12, self.locking)
        return struct.pack(">I44x", 44 + len(features)) + features

    def _manage(self, command, cdw10, *_):
        if cdw10 == 1:
            _check(command, self.namespaces.pop(command.nsid, None), 0x00B)
            return None  # The data stays on the media.
        (blocks,) = struct.unpack_from("<Q", command.data)
        flbas, dps, shared = command.data[26], command.data[29], command.data[30]
        _check(command, flbas & 0xF < len(FORMATS), 0x10A)
        _check(command, len(self.namespaces) < self.max_namespaces, 0x116)
        per_unit = self.unit // sum(Namespace([], flbas).sizes)
        # It rounds to its allocation unit.
        units = max(1, round(blocks / per_unit))
        _check(command, units <= len(self._free()), 0x115)
        return self.add_namespace(units, False, flbas=flbas, dps=dps, shared=shared)

    def _attach(self, command, cdw10, *_):
        _check(command, command.nsid in self.namespaces, 0x00B)
        _check(command, struct.unpack_from("<HH", command.data) == (1, self.ID), 0x11C)
        controllers = self.namespaces[command.nsid].controllers
        _check(command, (self.ID in controllers) == bool(cdw10), 0x118 + 2 * cdw10)
        controllers ^= {self.ID}

    def _erase(self, units, crypto):
        kept = self.media.read(self.keeps.start, len(self.keeps))
        for unit in units:
            self.media.erase(unit * self.unit, (unit + 1) * self.unit)
        self.media.key = len(self.sanitizes + self.formats) if crypto else None
        if self.keeps:
            self.media.write(self.keeps.start, kept)

    def _format(self, command, cdw10, *_):
        erase = cdw10 >> 9 & 7
        _check(command, erase < 2 or (erase == 2 and self.fna & 0b100), 0x002)
        _check(command, cdw10 & 0xF < len(FORMATS), 0x10A)
        _check(command, command.nsid in (ALL, *self._attached()), 0x00B)
        self.formats.append((command.nsid, erase))
        time.sleep(self.firmware_seconds)
        everything = command.nsid == ALL or self.fna & 1
        # A broadcast skips detached namespaces, and SES 0 erases nothing.
        for nsid in self._attached() if everything else [command.nsid]:
            namespace = self.namespaces[nsid]
            _check(command, not namespace.write_protected, 0x020)
            namespace.flbas, namespace.dps = cdw10 & 0x1F, cdw10 >> 5 & 0xF
            if erase:
                self._erase(namespace.units, crypto=erase == 2)

    def _sanitize(self, command, cdw10, *_):
        if cdw10 & 7 == 1:
            unrestricted = self.scdw10 & 0b1000
            _check(command, self.sstat != 3 or unrestricted, 0x01C)
            self.sstat = 0
            return
        needs = {2: BLOCK, 3: OVERWRITE, 4: CRYPTO}.get(cdw10 & 7, 0)
        _check(command, self.sanicap & needs, 0x002)
        self.start_sanitize(cdw10)

    def _progress(self):
        elapsed = time.monotonic() - self._begins
        done = min(elapsed / self.firmware_seconds, 1) if self.firmware_seconds else 1
        return done if self.stalls_at is None else min(done, self.stalls_at)

    def _advance(self):
        if self._begins is None or time.monotonic() < self._begins:
            return
        self.sstat, self.scdw10 = 2, self.sanitizes[-1]
        if self._progress() < 1:
            return
        self._begins = None
        if self.failing_sanitizes:
            self.failing_sanitizes -= 1
            self.sstat = 3
        else:
            self._erase(range(16), crypto=self.scdw10 & 7 == 4)
            self.sstat = 1

    def _places(self, command, low, high, cdw12):
        """Return the namespace, and the media offset of each block of a command."""
        _check(command, command.nsid in self._attached(), 0x00B)
        _check(command, not (self.locking or 0) & 0b100, 0x286)
        namespace = self.namespaces[command.nsid]
        first, count = high << 32 | low, (cdw12 & 0xFFFF) + 1
        _check(command, first + count <= self._blocks(namespace), 0x080)
        record = sum(namespace.sizes)
        places = (divmod(b, self.unit // record) for b in range(first, first + count))
        offsets = [namespace.units[u] * self.unit + n * record for u, n in places]
        if command.opcode != 0x02:
            _check(command, not namespace.write_protected, 0x020)
        if command.opcode != 0x08:
            _check(command, len(command.data) <= PAGE << 4, 0x002)
            inline = record if namespace.flbas & 0x10 else namespace.sizes[0]
            assert len(command.data) == count * inline
            assert len(command.metadata) == count * (record - inline)
        return namespace, offsets

    def _read(self, command, *dwords):
        namespace, offsets = self._places(command, *dwords)
        records = [self.media.read(at, sum(namespace.sizes)) for at in offsets]
        inline = len(command.data) // len(offsets)
        return port.Completion(
            data=b"".join(record[:inline] for record in records),
            metadata=b"".join(record[inline:] for record in records),
        )

    def _write(self, command, *dwords):
        _, offsets = self._places(command, *dwords)
        size = len(command.data) // len(offsets)
        extra = len(command.metadata) // len(offsets)
        for index, offset in enumerate([] if self.drops_writes else offsets):
            data = command.data[index * size :][:size]
            self.media.write(offset, data + command.metadata[index * extra :][:extra])

    def _write_zeroes(self, command, *dwords):
        namespace, offsets = self._places(command, *dwords)
        _check(command, len(offsets) <= self.write_zeroes_limit, 0x002)
        for offset in offsets:
            if offset not in self.keeps:
                self.media.write(offset, bytes(sum(namespace.sizes)))


def _check(command, condition, status):
    if not condition:
        raise port.CommandFailed(command.name, status)
