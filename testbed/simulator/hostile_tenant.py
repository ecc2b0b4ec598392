"""A tenant that sends a simulated drive random standard commands."""

import contextlib
import struct

from nova_pcicare.hardware.nvme import port
from testbed.simulator import features, lockdown
from testbed.simulator.simulated_nvme import ALL, ZONED


class HostileTenant:
    """It has the whole controller, as a guest does, and no more than that."""

    def __init__(self, drive, chance, secret):
        self._drive, self._chance, self._secret = drive, chance, secret
        #: What it did that the drive accepted.
        self.done = []
        # What cannot be undone is rarer, or few drives would get far.
        self._weights = {
            self.write: 8,
            self.delete: 4,
            self.create: 6,
            self.attach: 6,
            self.format: 4,
            self.set_feature: 8,
            self.reserve: 3,
            self.sanitize: 1,
            self.lock_down: 2,
            self.protect: 1,
            self.select_firmware: 1.5,
            self.select_boot_partition: 0.5,
            self.reset: 1,
            self.load_firmware: 0.3,
            self.write_boot_partition: 0.2,
            self.take_ownership: 0.2,
        }

    def run(self, commands):
        drive = self._drive
        driver, override = drive.binding()
        drive.bind("vfio-pci", override)
        drive.is_open = True
        acts = self._chance.choices(
            list(self._weights), list(self._weights.values()), k=commands
        )
        for act in (self.write, *acts):
            with contextlib.suppress(port.CommandFailed):
                act()
                self.done.append(act.__name__)
        drive.close()
        drive.reset()  # VFIO does, when the guest ends.
        drive.bind(driver, override)

    def write(self):
        drive = self._drive
        for nsid, namespace in drive.namespaces.items():
            size, metadata = drive.sizes(namespace)
            record = (self._secret * size)[: size + metadata]
            inline = len(record) if namespace.flbas & 0x10 else size
            blocks = drive.blocks(namespace)
            step = max(blocks // 32, 1)
            for lba in {*range(self._chance.randrange(step), blocks, step), blocks - 1}:
                with contextlib.suppress(port.CommandFailed):
                    data, extra = record[:inline], record[inline:]
                    drive.io(port.Command("write", 0x01, nsid, (lba,), data, extra))

    def delete(self):
        self._admin(0x0D, self._chance.choice([self._nsid(), ALL]), 1)

    def create(self):
        drive, chance = self._drive, self._chance
        flbas, dps = self._format()
        record = 1 << drive.lba_formats[flbas & 0xF][1]
        most = max(drive.capacity // record >> chance.randrange(5), 1)
        blocks = chance.choice([1, most, chance.randint(1, most)])
        page = struct.pack("<QQ10xB2xBB", blocks, blocks, flbas, dps, self._maybe(0.2))
        kind = ZONED << 24 if self._maybe(0.1) else 0
        nsid = self._admin(0x0D, 0, 0, kind, data=page.ljust(4096, b"\0")).result
        self._attach(nsid, drive.controller_id, False)
        self.write()

    def attach(self):
        nsid, drive = self._nsid(), self._drive
        if self._maybe(0.7):
            with contextlib.suppress(port.CommandFailed):
                self._attach(nsid, drive.controller_id, True)
        if self._maybe(0.7):
            self._attach(nsid, self._chance.choice(drive.controller_ids()), False)

    def format(self):
        flbas, dps = self._format()
        dword = flbas | dps << 5 | self._chance.choice([0, 0, 1, 2]) << 9
        self._admin(0x80, self._chance.choice([self._nsid(), ALL]), dword)
        self.write()

    def set_feature(self):
        chance = self._chance
        feature = chance.choice([*features.VALUES, features.TEMPERATURE])
        value = chance.getrandbits(32) & features.VALUES[feature][1]
        if feature == features.TEMPERATURE:
            sensor = chance.choice([0, 1 << 16]) | chance.choice([0, features.UNDER])
            value = chance.randrange(273, 360) | sensor
        size = features.DATA_BYTES.get(feature, 0)
        nsid = self._nsid() if feature in features.OF_A_NAMESPACE else 0
        data = (self._secret * size)[:size]
        index = self._drive.ocp_index * (feature in features.OCP)
        dwords = feature | self._maybe() << 31, value, 0, 0, index
        self._admin(0x09, nsid, *dwords, data=data)

    def reserve(self):
        chance, nsid = self._chance, self._nsid()
        if self._maybe(0.7):
            extended = self._maybe()
            host = chance.randbytes(8 << extended)
            self._admin(0x09, 0, features.HOST_ID, extended, data=host)
        key = chance.randbytes(8)
        self._drive.io(port.Command("register", 0x0D, nsid, (3 << 30,), bytes(8) + key))
        kind = chance.choice([1, 2]) << 8
        self._drive.io(port.Command("acquire", 0x11, nsid, (kind,), key + bytes(8)))

    def sanitize(self):
        self._admin(0x84, 0, self._chance.choice([2, 3, 4]) | self._maybe() << 3)

    def lock_down(self):
        chance = self._chance
        for _ in range(chance.randint(1, 3)):
            scope = chance.choice([lockdown.ADMIN_OPCODES, *lockdown.LOCKABLE])
            through = 2 if scope == lockdown.MANAGEMENT_OPCODES else chance.randrange(3)
            target = chance.choice(lockdown.LOCKABLE[scope])
            prohibit = self._maybe(0.8) << 4
            self._admin(0x24, 0, scope | prohibit | through << 5 | target << 8)

    def protect(self):
        state = self._chance.choices([1, 2, 3], [7, 2, 1])[0]
        self._admin(0x09, self._nsid(), features.WRITE_PROTECTION, state)

    def select_firmware(self):
        slot = self._chance.choice(list(self._drive.firmware.slots))
        self._admin(0x10, 0, slot | self._chance.choice([2, 3]) << 3)

    def select_boot_partition(self):
        self._admin(0x10, 0, 7 << 3 | self._maybe() << 31)

    def reset(self):
        self._drive.reset()

    def load_firmware(self):
        self._admin(0x11, 0, 1, data=b"TENANTFW")
        slot = self._chance.randint(1, max(self._drive.firmware_slots, 1))
        self._admin(0x10, 0, slot | self._chance.choice([0, 1, 3]) << 3)

    def write_boot_partition(self):
        self._admin(0x11, 0, 15, data=(self._secret * 64)[:64])
        self._admin(0x10, 0, 6 << 3 | self._maybe() << 31)

    def take_ownership(self):
        self._admin(0x81, 0, 0x01000000)

    def _attach(self, nsid, controller, detach):
        listed = struct.pack("<HH", 1, controller).ljust(4096, b"\0")
        self._admin(0x15, nsid, int(detach), data=listed)

    def _admin(self, opcode, nsid, *dwords, data=b""):
        return self._drive.admin(port.Command("a command", opcode, nsid, dwords, data))

    def _nsid(self):
        return self._chance.choice([*self._drive.namespaces] or [1])

    def _format(self):
        index = self._chance.randrange(len(self._drive.lba_formats))
        if not self._drive.lba_formats[index][0]:
            return index, 0
        return index | self._maybe() << 4, self._chance.choice([0, 1, 2, 3, 9])

    def _maybe(self, probability=0.5):
        return self._chance.random() < probability
