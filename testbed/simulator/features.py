"""Get Features and Set Features of a simulated drive."""

from nova_pcicare.hardware.nvme import port
from testbed.simulator.status import check, dword, only_bits

POWER, LBA_RANGES, TEMPERATURE, ERROR_RECOVERY, WRITE_CACHE = 2, 3, 4, 5, 6
POWER_TRANSITIONS, HOST_ID, WRITE_PROTECTION = 0x0C, 0x81, 0x84
OCP = ERROR_INJECTION, END_OF_LIFE, POWER_CAP = 0xC0, 0xC2, 0xC7
UNDER = 1 << 20
DULBE = 1 << 16
#: By feature: its default, and the bits that may be set.
VALUES = {
    0x01: (0x7, 0xFFFFFF07),
    POWER: (0, 0x03),
    LBA_RANGES: (0, 0x3F),
    TEMPERATURE: (343, 0xFFFF),
    ERROR_RECOVERY: (0, 0x1FFFF),
    WRITE_CACHE: (1, 0x1),
    0x08: (0, 0xFFFF),
    0x0A: (0, 0x1),
    0x0B: (0, 0x3FF),
    POWER_TRANSITIONS: (0, 0x1),
    0x10: (0, 0xFFFFFFFF),
    0x17: (0, 0x1),
    0x82: (0, 0xE),
    ERROR_INJECTION: (0, 0x7F),
    END_OF_LIFE: (1, 0xC0000000),
    POWER_CAP: (25, 0x7F),
}
OF_A_NAMESPACE = (LBA_RANGES, ERROR_RECOVERY, 0x82)
DATA_BYTES = {LBA_RANGES: 4096, POWER_TRANSITIONS: 256, ERROR_INJECTION: 4096}
_SENSOR_BITS = 0x3F0000


class Features:
    def __init__(self, can_save, lacks, ocp_index):
        self.ocp_index = ocp_index
        self.can_save = can_save
        self.known = [feature for feature in VALUES if feature not in lacks]
        #: By (feature, namespace or 0, sensor): (value, data).
        self.current, self.saved = {}, {}

    def reset(self):
        # Ranges are persistent, and some drives keep the others as well.
        kept = (LBA_RANGES, TEMPERATURE, ERROR_RECOVERY, *OCP)
        current = {key: one for key, one in self.current.items() if key[0] in kept}
        self.current = {**self.saved, **current}

    def forget(self, nsid):
        for table in (self.current, self.saved):
            for key in [key for key in table if key[1] == nsid]:
                del table[key]

    def value(self, feature, nsid=0, sensor=0):
        key = feature, nsid, sensor
        return self.current.get(key, self._default(key))[0]

    def changed(self):
        """Return what differs from the defaults, for a test to compare."""
        return [
            {key: one for key, one in table.items() if one != self._default(key)}
            for table in (self.current, self.saved)
        ]

    def get(self, command, attached):
        only_bits(command, 0x7FF, _SENSOR_BITS, 0, 0, 0x7F)
        key, select = self._key(command, attached), dword(command, 10) >> 8
        check(command, select == 0 or (self.can_save and select < 4), 0x002)
        if select == 3:
            saveable = key[0] != ERROR_INJECTION
            return 0b100 | saveable | (key[0] in OF_A_NAMESPACE) << 1
        check(command, len(command.data) == DATA_BYTES.get(key[0], 0), 0x002)
        table = (self.current, {}, self.saved)[select]
        value, data = table.get(key, self._default(key))
        return port.Completion(value, data.ljust(len(command.data), b"\0"))

    def set(self, command, attached):
        key, save = self._key(command, attached), dword(command, 10) >> 31
        only_bits(command, 0x800000FF, VALUES[key[0]][1] | key[2], 0, 0, 0x7F)
        saveable = self.can_save and key[0] != ERROR_INJECTION
        check(command, saveable or not save, 0x10D)
        check(command, len(command.data) == DATA_BYTES.get(key[0], 0), 0x002)
        value, data = dword(command, 11) & ~key[2], command.data
        if key[0] == LBA_RANGES:
            data = data[: 64 * (value + 1)]
        elif key[0] == ERROR_INJECTION:
            data = data[: 32 * value]
        elif key[0] == END_OF_LIFE:
            value >>= 30
            check(command, value, 0x002)
        self.current[key] = value, data.rstrip(b"\0")
        if save:
            self.saved[key] = self.current[key]

    def _key(self, command, attached):
        feature = dword(command, 10) & 0xFF
        check(command, feature in self.known, 0x002)
        check(command, dword(command, 14) == self.ocp_index * (feature in OCP), 0x002)
        if feature in OF_A_NAMESPACE:
            check(command, command.nsid in attached, 0x00B)
        else:
            check(command, command.nsid == 0, 0x10F)
        sensor = dword(command, 11) & _SENSOR_BITS if feature == TEMPERATURE else 0
        # The composite temperature, and one sensor.
        check(command, sensor & ~UNDER in (0, 1 << 16), 0x002)
        return feature, command.nsid, sensor

    def _default(self, key):
        return 0 if key[2] & UNDER else VALUES[key[0]][0], b""
