"""A simulated drive's firmware slots and boot partitions."""

import struct

from testbed.simulator.status import check, dword, only_bits

BOOT_UNIT = 128 << 10


class Firmware:
    """An image is its revision, in eight bytes, and anything after that."""

    def __init__(self, revision, slot_count, boot_units):
        self.running = revision
        self.slots = {1: revision}
        self.slot_count = slot_count
        self.active, self.next = 1, 0
        self.needs_power_cycle = False
        self.boot = [bytes(boot_units * BOOT_UNIT)] * 2 if boot_units else []
        self.active_boot = 0
        self._image = b""

    def reset(self, power_cycle):
        self._image = b""
        if self.next and (power_cycle or not self.needs_power_cycle):
            self.activate(self.next)

    def activate(self, slot):
        self.active, self.next, self.running = slot, 0, self.slots[slot]

    def download(self, command):
        check(command, 4 * (dword(command, 10) + 1) == len(command.data), 0x002)
        check(command, 4 * dword(command, 11) == len(self._image), 0x114)
        self._image += command.data

    def commit(self, command):
        only_bits(command, 0x8000003F)
        cdw10 = dword(command, 10)
        slot, action = cdw10 & 7, cdw10 >> 3 & 7
        image, self._image = self._image, b""
        check(command, action < 4 or (action > 5 and self.boot), 0x002)
        check(command, image or action in (2, 3, 7), 0x107)
        if action == 6:
            self.boot[cdw10 >> 31] = image.ljust(len(self.boot[0]), b"\0")
        elif action == 7:
            self.active_boot = cdw10 >> 31
        else:
            check(command, 1 <= slot <= self.slot_count, 0x106)
            if image and action != 2:
                self.slots[slot] = image[:8].decode().strip()
            check(command, slot in self.slots, 0x107)
            if action == 3 and not self.needs_power_cycle:
                self.activate(slot)
            elif action:
                self.next = slot
                check(command, not self.needs_power_cycle, 0x10B)

    def slot_log(self):
        revisions = (
            f"{self.slots[slot]:8}".encode() if slot in self.slots else bytes(8)
            for slot in range(1, 8)
        )
        return bytes([self.next << 4 | self.active]) + bytes(7) + b"".join(revisions)

    def boot_log(self, partition):
        contents = self.boot[partition]
        info = self.active_boot << 31 | len(contents) // BOOT_UNIT
        return struct.pack("<B3xI8x", 0x15, info) + contents
