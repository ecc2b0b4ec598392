"""A simulated NVMe controller, written from the specification.

It stands behind the same command interface as the kernel, shares no encoding with
the cleaner, and can lie, stall and fail. ``simulated_drives`` plugs it in, and
``profiles`` makes it answer as a real model does.
"""

from __future__ import annotations

import dataclasses
import hashlib
import random
import struct
import time

from nova_pcicare.cleaners import base
from nova_pcicare.hardware.nvme import port
from testbed.simulator import features, firmware, lockdown, reservations
from testbed.simulator.media import PAGE, Media
from testbed.simulator.status import ALL, check, dword, only_bits

MIB = 1 << 20
#: (metadata bytes, log2 of the block size)
FORMATS = ((0, 9), (8, 9), (0, 12), (64, 12))
CRYPTO, BLOCK, OVERWRITE = 1, 2, 4
ZONED = 2
V1_1, V1_2, V1_3, V1_4, V2_0 = 0x10100, 0x10200, 0x10300, 0x10400, 0x20000
OCP_GUID = (0xAFD514C97C6F4F9CA4F2BFEA2810AFC5).to_bytes(16, "little")
OCP_UUID = bytes.fromhex("c194d55be0944794a21d29998f56be6f")
_DURING_A_SANITIZE = (0x02, 0x06, 0x09, 0x0A)


@dataclasses.dataclass
class Namespace:
    #: The allocation units that it owns, in order.
    units: list
    flbas: int = 0
    dps: int = 0
    shared: bool = False
    #: 1 can be lifted, 2 lasts until a power cycle, and 3 for ever.
    write_protected: int = 0
    controllers: set = dataclasses.field(default_factory=set)
    command_set: int = 0
    #: Its size, if that is less than its units hold.
    blocks: int | None = None
    #: It is the factory's, which also has the capacity beyond the last whole unit.
    has_tail: bool = False
    reserved: reservations.Reservations = dataclasses.field(
        default_factory=reservations.Reservations
    )


@dataclasses.dataclass
class SimulatedDrive:
    serial: str = "SIM0001"
    model: str = "Simulated drive"
    revision: str = "1.0"
    vendor_id: int = 0x1B36
    version: int = V1_4
    controller_id: int = 1
    capacity: int = MIB
    #: It allocates in these, rounding up. The default is a sixteenth of it.
    unit: int = 0
    #: The first namespaces, as sixteenths of the capacity.
    shares: tuple = (16,)
    lba_formats: tuple = FORMATS
    mdts: int = 4
    sanicap: int = CRYPTO | BLOCK | OVERWRITE
    fna: int = 0b100
    has_format: bool = True
    has_management: bool = True
    has_write_zeroes: bool = True
    has_reservations: bool = False
    has_lockdown: bool = False
    has_zones: bool = False
    saves_features: bool = True
    lacks_features: tuple = ()
    is_ocp: bool = False
    #: Where its UUID list has OCP's. With 0 it has no list, and needs no index.
    ocp_index: int = 0
    firmware_slots: int = 3
    #: The size of each boot partition, in units of 128 KiB.
    boot_units: int = 0
    max_namespaces: int = 8
    write_zeroes_limit: int = 1 << 16
    #: It has a second port, whose controller has the next ID.
    multi_controller: bool = False
    offline_secondaries: tuple = ()
    #: The flags of the TCG locking feature, if it has one.
    locking: int | None = None
    #: Someone has changed the Opal owner's password.
    owned: bool = False
    driver: str = "nvme"
    override: str = ""
    host_user: str | None = None
    memory: bytes = b""
    #: How long a sanitize or a format takes.
    firmware_seconds: float = 0
    estimate: int = ALL

    # Health.
    critical_warning: int = 0
    kelvins: int = 310
    wear: int = 0
    spare: int = 100
    spare_threshold: int = 10
    media_errors: int = 0
    bytes_read: int = 0
    bytes_written: int = 0
    write_commands: int = 0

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
    #: The status for a namespace that does not fit.
    no_room: int = 0x115
    #: Status to fail with, by ("admin" or "io", opcode), ("log", page),
    #: ("sanitize", action) or ("format", secure erase setting).
    errors: dict = dataclasses.field(default_factory=dict)
    #: By the same keys: statuses to fail with once each, and which allow a retry.
    hiccups: dict = dataclasses.field(default_factory=dict)
    #: Called with each command first. It may block, or change the drive.
    before: object = None
    #: Called with each admin command and its answer, to return another answer.
    garble: object = None

    def __post_init__(self):
        self.media = Media()
        self.unit = self.unit or self.capacity // 16
        self.unit_count = self.capacity // self.unit
        self.firmware = firmware.Firmware(
            self.revision, self.firmware_slots, self.boot_units
        )
        offers = {
            0x17: self.sanicap and self.version >= V1_4,
            0x82: self.has_reservations,
            **dict.fromkeys(features.OCP, self.is_ocp),
        }
        lacks = [*self.lacks_features, *(one for one in offers if not offers[one])]
        self.features = features.Features(self.saves_features, lacks, self.ocp_index)
        self.lockdown = lockdown.Lockdown()
        self.host_id = bytes(8)
        self.namespaces = {}
        self.sanitizes = []
        self.formats = []
        self.deletions = 0
        self.is_open = False
        self.sstat, self.scdw10 = 0, 0
        self._begins = None
        for share in self.shares:
            self.add_namespace(share * self.unit_count // 16, has_tail=share == 16)

    # What a tenant, an operator or a test does to it.

    def add_namespace(self, units, attached=True, **settings):
        nsid = min(set(range(1, len(self.namespaces) + 2)) - set(self.namespaces))
        self.namespaces[nsid] = Namespace(self._free()[:units], **settings)
        if attached:
            self.namespaces[nsid].controllers.add(self.controller_id)
        return nsid

    def fill(self, secret):
        """Put these bytes all over the media, allocated or not."""
        self.media.write(0, (secret * (self.capacity // len(secret) + 1)))
        self.media.erase(self.capacity, 2 * self.capacity)

    def contents(self):
        """Return each namespace's format, attachment and blocks with their metadata."""
        found = {}
        for nsid, one in self.namespaces.items():
            record = sum(self.sizes(one))
            blocks = (self.media.read(at, record) for at in self._offsets(one))
            look = self.sizes(one), one.flbas & 0x10, one.dps, nsid in self._attached()
            found[nsid] = look, hashlib.sha256(b"".join(blocks)).hexdigest()
        return found

    def scribble(self, seed):
        """Fill every namespace with bytes that differ from block to block."""
        source = random.Random(seed)
        for one in self.namespaces.values():
            for offset in self._offsets(one):
                self.media.write(offset, source.randbytes(sum(self.sizes(one))))

    def holds(self, secret):
        pages = self.media.pages.values()
        return secret in self.memory or any(secret in page for page in pages)

    def layout(self):
        return {
            nsid: (len(one.units), one.flbas, one.dps, nsid in self._attached())
            for nsid, one in self.namespaces.items()
        }

    def sizes(self, namespace):
        """Return the bytes of data and of metadata in each of its blocks."""
        metadata, shift = self.lba_formats[namespace.flbas & 0xF]
        return 1 << shift, metadata

    def blocks(self, namespace):
        record = sum(self.sizes(namespace))
        if namespace.has_tail and self.capacity % self.unit:
            return self.capacity // record
        return namespace.blocks or len(namespace.units) * (self.unit // record)

    def start_sanitize(self, cdw10):
        self.sanitizes.append(cdw10)
        self._begins = time.monotonic() + self.starts_late

    def reset(self, power_cycle=False):
        self.firmware.reset(power_cycle)
        self.features.reset()
        self.host_id = bytes(8)
        if power_cycle:
            self.lockdown.prohibited.clear()
            for namespace in self.namespaces.values():
                if namespace.write_protected == 2:
                    namespace.write_protected = 0

    # The port.

    def binding(self):
        return self.driver, self.override

    def bind(self, driver, override):
        if driver != self.driver:
            self._require_idle()
            self.reset()
        self.driver, self.override = driver, override

    def open(self):
        self._require_idle()
        self.bind("nvme" if self.comes_up else "", self.override)
        if not self.comes_up:
            raise base.CleanFailed("The controller did not come up.")
        self.is_open = True

    def close(self):
        self.is_open = False

    def claim(self, nsids):
        self._require_idle()

    def await_disks(self, nsids):
        pass

    def relative(self):
        return None

    def disk(self, nsid):
        return None

    def clear_memory(self):
        self.bind("", self.override)
        self.memory = bytes(len(self.memory))
        return ["controller memory buffer"] if self.memory else []

    def admin(self, command):
        handler, supported = {
            0x02: (self._log, True),
            0x06: (self._identify, True),
            0x09: (self._set_feature, True),
            0x0A: (self._get_feature, True),
            0x0D: (self._manage, self.has_management),
            0x10: (self.firmware.commit, self.firmware_slots),
            0x11: (self.firmware.download, self.firmware_slots),
            0x15: (self._attach, self.has_management),
            0x24: (self.lockdown.change, self.has_lockdown),
            0x80: (self._format, self.has_format),
            0x81: (self._take_ownership, self.locking is not None),
            0x82: (self._discovery, self.locking is not None),
            0x84: (self._sanitize, self.sanicap),
        }.get(command.opcode, (None, False))
        self._admit("admin", command, supported)
        self.lockdown.require_allowed(command)
        done = _completion(command, handler(command))
        if self.garble:
            return port.Completion(done.result, self.garble(command, done.data))
        return done

    def io(self, command):
        handler, supported = {
            0x00: (lambda command: None, True),
            0x01: (self._write, True),
            0x02: (self._read, True),
            0x08: (self._write_zeroes, self.has_write_zeroes),
        }.get(
            command.opcode,
            (self._reserve, self.has_reservations and command.opcode in _RESERVING),
        )
        self._admit("io", command, supported)
        check(command, command.nsid in self._attached(), 0x00B)
        check(command, not self.features.value(features.ERROR_INJECTION), 0x006)
        return _completion(command, handler(command))

    # The controller.

    def _require_idle(self):
        if self.host_user:
            raise base.DeviceBusy(f"The host uses the drive: {self.host_user}.")

    def _admit(self, queue, command, supported):
        assert self.is_open
        if self.before:
            self.before(command)
        self._advance()
        kind = queue, command.opcode
        self._fail_as_told(command, *kind)
        check(command, supported, 0x001)
        check(command, not self.mdts or len(command.data) <= PAGE << self.mdts, 0x002)
        if queue == "io" or command.opcode not in _DURING_A_SANITIZE:
            self._require_no_sanitize(command, kind == ("admin", 0x84))

    def _fail_as_told(self, command, *kind):
        if self.hiccups.get(kind):
            raise port.failure(command.name, self.hiccups[kind].pop(0))
        check(command, kind not in self.errors, self.errors.get(kind))

    def _require_no_sanitize(self, command, may_have_failed=False):
        check(command, self.sstat != 2, 0x01D)
        check(command, self.sstat != 3 or may_have_failed, 0x01C)

    def _free(self):
        taken = {unit for one in self.namespaces.values() for unit in one.units}
        return [unit for unit in range(self.unit_count) if unit not in taken]

    def _attached(self):
        ours = self.controller_id
        return [n for n, one in self.namespaces.items() if ours in one.controllers]

    def controller_ids(self):
        ports = range(
            self.controller_id, self.controller_id + 1 + self.multi_controller
        )
        return sorted({*ports, *self.offline_secondaries})

    def _identify(self, command):
        only_bits(command, 0xFFFF00FF)
        check(command, len(command.data) == 4096, 0x002)
        cns, first, nsid = (
            dword(command, 10) & 0xFF,
            dword(command, 10) >> 16,
            command.nsid,
        )
        # The field had one bit in NVMe 1.0, and two in 1.1.
        cns &= 0xFF if self.version >= V1_2 else 0b11 if self.version >= V1_1 else 1
        if cns == 0x17 and self.ocp_index:
            vendors = [bytes(16) + b"a vendor's UUID."] * (self.ocp_index - 1)
            return b"".join([bytes(32), *vendors, bytes(16), OCP_UUID])
        check(command, cns < 0x10 or self.has_management, 0x002)
        check(command, not first or cns in (0x12, 0x15), 0x002)
        if cns == 0x01:
            check(command, nsid == 0, 0x002)
            return self._controller_page()
        if cns in (0x02, 0x10):
            check(command, nsid < ALL - 1, 0x00B)
            ids = self._attached() if cns == 0x02 else self.namespaces
            return b"".join(struct.pack("<I", one) for one in sorted(ids) if one > nsid)
        if cns == 0x15:
            check(command, self.offline_secondaries, 0x002)
            ids = [one for one in self.offline_secondaries if one >= first]
            return b"".join(struct.pack("<H30x", one) for one in (len(ids), *ids))
        if cns == 0x00 and nsid == ALL and self.has_management:
            return self._namespace_page(Namespace([]))
        check(command, 1 <= nsid <= self.max_namespaces, 0x00B)
        if cns in (0x00, 0x11):
            known = nsid in (self._attached() if cns == 0x00 else self.namespaces)
            return self._namespace_page(self.namespaces[nsid]) if known else b""
        if cns == 0x03:
            check(command, self.version >= V1_3 and nsid in self._attached(), 0x002)
            kind = struct.pack("<BB2xB", 4, 1, self.namespaces[nsid].command_set)
            return struct.pack("<BB2xQ", 1, 8, nsid) + kind * (self.version >= V1_4)
        check(command, cns == 0x12 and nsid in self.namespaces, 0x002)
        ids = sorted(one for one in self.namespaces[nsid].controllers if one >= first)
        return struct.pack(f"<{len(ids) + 1}H", len(ids), *ids)

    def _controller_page(self):
        page = bytearray(4096)
        struct.pack_into("<H", page, 0, self.vendor_id)
        names = f"{self.serial:20}{self.model:40.40}{self.firmware.running:8.8}"
        page[4:72] = names.encode()
        cmic = (len(self.controller_ids()) > 1) << 1 | bool(
            self.offline_secondaries
        ) << 2
        version = self.version if self.version >= V1_2 else 0
        struct.pack_into(
            "<BBHI", page, 76, cmic, self.mdts, self.controller_id, version
        )
        oacs = _bits(
            {
                0: self.locking is not None,
                1: self.has_format,
                2: self.firmware_slots,
                3: self.has_management,
                7: self.offline_secondaries,
                10: self.has_lockdown,
            }
        )
        oncs = _bits(
            {3: self.has_write_zeroes, 4: self.saves_features, 5: self.has_reservations}
        )
        struct.pack_into("<H2xB", page, 256, oacs, max(self.firmware_slots, 1) << 1)
        if self.has_management:
            free = len(self._free()) * self.unit
            if not any(one.has_tail for one in self.namespaces.values()):
                free += self.capacity % self.unit
            struct.pack_into("<Q8xQ", page, 280, self.capacity, free)
        for offset, feature in ((265, 0x0C), (322, 0x10), (525, 0x06)):
            page[offset] = feature in self.features.known
        page[97] = bool(self.ocp_index) << 1
        page[328] = self.sanicap
        struct.pack_into("<IH2xB", page, 516, self.max_namespaces, oncs, self.fna)
        return page

    def _namespace_page(self, namespace):
        page = bytearray(4096)
        struct.pack_into("<2Q", page, 0, *[self.blocks(namespace)] * 2)
        page[25], page[26] = len(self.lba_formats) - 1, namespace.flbas
        page[29], page[30] = namespace.dps, namespace.shared
        page[31] = 0b111 * self.has_reservations
        page[99] = bool(namespace.write_protected)
        for index, entry in enumerate(self.lba_formats):
            struct.pack_into("<HB", page, 128 + 4 * index, *entry)
        return page

    def _log(self, command):
        only_bits(command, 0xFFFFFFFF, 0xFFFF, 0xFFFFFFFC, 0, 0x7F)
        cdw10, offset = dword(command, 10), dword(command, 12)
        page, specific = cdw10 & 0xFF, cdw10 >> 8 & 0x7F
        size = 4 * ((dword(command, 11) << 16 | cdw10 >> 16) + 1)
        check(command, size == len(command.data) and command.nsid in (0, ALL), 0x002)
        self._fail_as_told(command, "log", page)
        check(command, not specific or page in (0x14, 0x15), 0x002)
        if page not in (0x02, 0x81):
            self._require_no_sanitize(command)
        asks_for_ocps = dword(command, 14) == self.ocp_index
        read, supported = {
            0x02: (self._health_log, True),
            0x03: (self.firmware.slot_log, True),
            0x14: (lambda: self.lockdown.log(command, specific), self.has_lockdown),
            0x15: (lambda: self.firmware.boot_log(specific & 1), self.boot_units),
            0x81: (self._sanitize_log, self.sanicap),
            0xC0: (lambda: bytes(496) + OCP_GUID, self.is_ocp and asks_for_ocps),
        }.get(page, (None, False))
        check(command, supported, 0x109)
        if page == 0x15 and offset >= 16:
            # Without a copy of the whole partition for each piece.
            contents, offset = self.firmware.boot[specific & 1], offset - 16
        else:
            contents = read()
        check(command, offset <= len(contents), 0x002)
        return contents[offset : offset + size]

    def _health_log(self):
        page = bytearray(512)
        outside = any(
            not self.features.value(features.TEMPERATURE, 0, sensor | features.UNDER)
            < self.kelvins
            < self.features.value(features.TEMPERATURE, 0, sensor)
            for sensor in (0, 1 << 16)
        )
        warning = self.critical_warning | outside << 1
        levels = self.spare, self.spare_threshold, self.wear
        struct.pack_into("<BH3B", page, 0, warning, self.kelvins, *levels)
        units = (-(-done // 512_000) for done in (self.bytes_read, self.bytes_written))
        struct.pack_into("<Q8xQ", page, 32, *units)
        struct.pack_into("<Q", page, 80, self.write_commands)
        struct.pack_into("<Q32xH", page, 160, self.media_errors, self.kelvins)
        return page

    def _sanitize_log(self):
        if self.log_style == "zeros":
            return b""
        status, progress = self.sstat, 0xFFFF
        if status == 2 and self.log_style == "honest":
            progress = int(self._progress() * 0xFFFE)
        if status == 1 or self.log_style == "stale":
            status = 0x101
        return struct.pack("<HH4I", progress, status, self.scdw10, *[self.estimate] * 3)

    def _get_feature(self, command):
        return self.features.get(command, self._attached())

    def _set_feature(self, command):
        feature = dword(command, 10) & 0xFF
        if feature == features.HOST_ID and self.has_reservations:
            only_bits(command, 0xFF, 1)
            check(command, len(command.data) == 8 << dword(command, 11), 0x002)
            check(command, not any(self.host_id), 0x00C)
            self.host_id = command.data
        elif feature == features.WRITE_PROTECTION and self.version >= V1_4:
            only_bits(command, 0xFF, 3)
            self._require_no_sanitize(command)
            check(command, command.nsid in self._attached(), 0x00B)
            namespace = self.namespaces[command.nsid]
            check(command, namespace.write_protected < 2, 0x10E)
            namespace.write_protected = dword(command, 11)
        else:
            self.features.set(command, self._attached())

    def _discovery(self, command):
        check(command, command.dwords == (0x01000100, len(command.data)), 0x002)
        flags = {0x0001: 1, 0x0002: self.locking, 0x0402: self.owned}
        listed = b"".join(
            struct.pack(">HBBB11x", code, 16, 12, bits) for code, bits in flags.items()
        )
        return struct.pack(">I44x", 44 + len(listed)) + listed

    def _take_ownership(self, command):
        """Stand in for an Opal session, which is not simulated."""
        self.owned = True

    def _require_format(self, command, flbas, dps):
        index = flbas & 0xF
        check(command, index < len(self.lba_formats) and not flbas >> 5, 0x10A)
        metadata, shift = self.lba_formats[index]
        check(command, shift >= 9 and (metadata >= 8 or not dps & 7), 0x10A)
        check(command, dps & 7 < 4, 0x002)

    def _manage(self, command):
        only_bits(command, 1, 0xFF000000)
        if dword(command, 10):
            check(command, command.nsid in (ALL, *self.namespaces), 0x00B)
            chosen = list(self.namespaces) if command.nsid == ALL else [command.nsid]
            protected = any(self.namespaces[nsid].write_protected for nsid in chosen)
            check(command, not protected, 0x020)
            for nsid in chosen:
                del self.namespaces[nsid]  # The data stays on the media.
                self.features.forget(nsid)
                self.deletions += 1
            return None
        check(command, command.nsid == 0 and len(command.data) == 4096, 0x002)
        blocks, capacity = struct.unpack_from("<QQ", command.data)
        flbas, dps, shared = command.data[26], command.data[29], command.data[30]
        kind = dword(command, 11) >> 24
        check(command, kind == 0 or (kind == ZONED and self.has_zones), 0x129)
        check(command, blocks and shared <= (len(self.controller_ids()) > 1), 0x002)
        check(command, capacity == blocks, 0x11B)
        self._require_format(command, flbas, dps)
        check(command, len(self.namespaces) < self.max_namespaces, 0x116)
        units = -(-blocks // (self.unit // sum(self.sizes(Namespace([], flbas)))))
        check(command, units <= len(self._free()), self.no_room)
        return self.add_namespace(
            units,
            False,
            flbas=flbas,
            dps=dps,
            shared=bool(shared),
            command_set=kind,
            blocks=blocks,
        )

    def _attach(self, command):
        only_bits(command, 1)
        check(command, len(command.data) == 4096, 0x002)
        check(command, command.nsid in self.namespaces, 0x00B)
        (count,) = struct.unpack_from("<H", command.data)
        check(command, 0 < count < 2048, 0x11C)
        namespace = self.namespaces[command.nsid]
        for one in struct.unpack_from(f"<{count}H", command.data, 2):
            check(command, one in self.controller_ids(), 0x11C)
            if dword(command, 10):
                check(command, one in namespace.controllers, 0x11A)
            else:
                check(command, one not in namespace.controllers, 0x118)
                check(command, namespace.shared or not namespace.controllers, 0x119)
            namespace.controllers ^= {one}

    def _erase(self, units, crypto):
        kept = self.media.read(self.keeps.start, len(self.keeps))
        chosen = set(units)
        self.media.erase_where(lambda offset: offset // self.unit in chosen)
        self.media.key = len(self.sanitizes + self.formats) if crypto else None
        if self.keeps:
            self.media.write(self.keeps.start, kept)

    def _format(self, command):
        only_bits(command, 0x3FFF)
        cdw10 = dword(command, 10)
        erase, flbas, dps = cdw10 >> 9 & 7, cdw10 & 0x1F, cdw10 >> 5 & 0xF
        self._fail_as_told(command, "format", erase)
        check(command, erase < 2 or (erase == 2 and self.fna & 0b100), 0x002)
        self._require_format(command, flbas | cdw10 >> 12 << 5, dps)
        check(command, command.nsid != ALL or not self.fna & 0b1000, 0x002)
        check(command, command.nsid in (ALL, *self._attached()), 0x00B)
        # A broadcast skips detached namespaces, and SES 0 erases nothing.
        every = [self.namespaces[nsid] for nsid in self._attached()]
        named = every if command.nsid == ALL else [self.namespaces[command.nsid]]
        formatted = every if self.fna & 0b01 else named
        erased = every if erase and self.fna & 0b10 else formatted
        check(command, not any(one.write_protected for one in erased), 0x020)
        for namespace in named:
            namespace.reserved.require_access(command, self.host_id)
        self.formats.append((command.nsid, erase))
        time.sleep(self.firmware_seconds)
        for namespace in formatted:
            if namespace.flbas & 0xF != flbas & 0xF:
                namespace.blocks = None
            namespace.flbas, namespace.dps = flbas, dps
        for namespace in erased if erase else ():
            tail = [self.unit_count] * namespace.has_tail
            self._erase(namespace.units + tail, crypto=erase == 2)

    def _sanitize(self, command):
        only_bits(command, 0x3FF, 0xFFFFFFFF)
        cdw10 = dword(command, 10)
        check(command, command.nsid == 0, 0x002)
        # Only a sanitize that succeeds ends a failure in the restricted mode.
        restricted = self.sstat == 3 and not self.scdw10 & 0b1000
        if cdw10 & 7 == 1:
            check(command, not restricted, 0x01C)
            self.sstat = 0
            return
        self._fail_as_told(command, "sanitize", cdw10 & 7)
        awaited = 0x10B if self.firmware.needs_power_cycle else 0x111
        check(command, not self.firmware.next, awaited)
        needs = {2: BLOCK, 3: OVERWRITE, 4: CRYPTO}.get(cdw10 & 7, 0)
        check(command, self.sanicap & needs, 0x002)
        check(command, not (restricted and cdw10 & 0b1000), 0x01C)
        protected = any(one.write_protected for one in self.namespaces.values())
        # Worn-out media shows the same flag, and can still be sanitized.
        check(command, not protected or self.critical_warning & 0b1000, 0x020)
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
            self._erase(range(self.unit_count + 1), crypto=self.scdw10 & 7 == 4)
            self.sstat = 1

    def _reserve(self, command):
        registering = command.opcode == 0x0D and self.version >= V2_0
        check(command, any(self.host_id) or not registering, 0x027)
        reserved = self.namespaces[command.nsid].reserved
        return getattr(reserved, _RESERVING[command.opcode])(command, self.host_id)

    def _places(self, command):
        """Return the bytes in a block, and the media offset of each of a command's."""
        check(command, not (self.locking or 0) & 0b100, 0x286)
        namespace = self.namespaces[command.nsid]
        namespace.reserved.require_access(command, self.host_id)
        first = dword(command, 11) << 32 | dword(command, 10)
        count = (dword(command, 12) & 0xFFFF) + 1
        check(command, first + count <= self.blocks(namespace), 0x080)
        size, metadata = self.sizes(namespace)
        record = size + metadata
        if command.opcode != 0x02:
            check(command, not namespace.write_protected, 0x020)
            # No zone's write pointer is simulated, so every write misses it.
            check(command, namespace.command_set != ZONED, 0x1BC)
        if command.opcode != 0x08:
            inline = record if namespace.flbas & 0x10 else size
            assert len(command.data) == count * inline
            assert len(command.metadata) == count * (record - inline)
        return record, self._offsets(namespace, range(first, first + count))

    def _offsets(self, namespace, blocks=None):
        blocks = blocks or range(self.blocks(namespace))
        record = sum(self.sizes(namespace))
        if namespace.has_tail and self.capacity % self.unit:
            return [block * record for block in blocks]
        places = (divmod(block, self.unit // record) for block in blocks)
        return [namespace.units[u] * self.unit + n * record for u, n in places]

    def _read(self, command):
        record, offsets = self._places(command)
        if self.features.value(features.ERROR_RECOVERY, command.nsid) & features.DULBE:
            written = (at // PAGE in self.media.pages for at in offsets)
            check(command, all(written), 0x287)
        records = [self.media.read(at, record) for at in offsets]
        inline = len(command.data) // len(offsets)
        self.bytes_read += len(command.data)
        return port.Completion(
            data=b"".join(record[:inline] for record in records),
            metadata=b"".join(record[inline:] for record in records),
        )

    def _write(self, command):
        _, offsets = self._places(command)
        size = len(command.data) // len(offsets)
        extra = len(command.metadata) // len(offsets)
        self.bytes_written += len(command.data)
        self.write_commands += 1
        for index, offset in enumerate([] if self.drops_writes else offsets):
            data = command.data[index * size : (index + 1) * size]
            self.media.write(offset, data + command.metadata[index * extra :][:extra])

    def _write_zeroes(self, command):
        record, offsets = self._places(command)
        check(command, len(offsets) <= self.write_zeroes_limit, 0x002)
        for offset in offsets:
            if offset not in self.keeps:
                self.media.write(offset, bytes(record))


_RESERVING = {0x0D: "register", 0x0E: "report", 0x11: "acquire", 0x15: "release"}


def _bits(flags):
    return sum(bool(on) << bit for bit, on in flags.items())


def _completion(command, answer):
    if isinstance(answer, port.Completion):
        return answer
    if isinstance(answer, int):
        return port.Completion(result=answer)
    return port.Completion(data=bytes(answer or b"").ljust(len(command.data), b"\0"))
