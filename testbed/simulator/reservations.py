"""The reservations of one simulated namespace."""

import struct

from testbed.simulator.status import check, dword, only_bits

WRITE_EXCLUSIVE, EXCLUSIVE_ACCESS = 1, 2


class Reservations:
    def __init__(self):
        #: By host identifier.
        self.keys = {}
        self.holder, self.type = None, 0
        self.persists = False

    def require_access(self, command, host):
        reading = command.opcode == 0x02 and self.type == WRITE_EXCLUSIVE
        check(command, self.holder in (None, host) or reading, 0x083)

    def register(self, command, host):
        only_bits(command, 0xC000000F)
        cdw10 = dword(command, 10)
        action, ignore_key = cdw10 & 7, cdw10 & 8
        check(command, len(command.data) == 16 and action in (0, 2), 0x002)
        current, new = struct.unpack("<QQ", command.data)
        if action == 0:
            check(command, self.keys.get(host, new) == new, 0x083)
        else:
            check(command, host in self.keys, 0x083)
            check(command, ignore_key or self.keys[host] == current, 0x083)
        self.keys[host] = new
        if cdw10 >> 31:
            self.persists = bool(cdw10 >> 30 & 1)

    def acquire(self, command, host):
        only_bits(command, 0x300)
        self._require_key(command, host, 16)
        check(command, self.holder in (None, host), 0x083)
        self.holder, self.type = host, dword(command, 10) >> 8

    def release(self, command, host):
        only_bits(command, 0xFF01)
        self._require_key(command, host, 8)
        if dword(command, 10) & 1:
            self.keys.clear()
        if dword(command, 10) & 1 or self.holder == host:
            self.holder, self.type = None, 0

    def report(self, command, host):
        only_bits(command, 0xFFFFFFFF, 1)
        check(command, 4 * (dword(command, 10) + 1) == len(command.data), 0x002)
        # The extended form goes with identifiers of 128 bits.
        extended = any(len(known) == 16 for known in (host, *self.keys))
        check(command, dword(command, 11) == extended, 0x018)
        return struct.pack("<4xBH2xB", self.type, len(self.keys), self.persists)

    def _require_key(self, command, host, size):
        check(command, len(command.data) == size, 0x002)
        (key,) = struct.unpack_from("<Q", command.data)
        check(command, self.keys.get(host) == key, 0x083)
