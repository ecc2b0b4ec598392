"""Command and Feature Lockdown of a simulated drive."""

from testbed.simulator.status import check, dword, only_bits

ADMIN_OPCODES, FEATURES, MANAGEMENT_OPCODES = 0, 2, 3
IN_BAND, OUT_OF_BAND = 1, 2
LOCKABLE = {
    ADMIN_OPCODES: (0x02, 0x09, 0x0A, 0x0D, 0x10, 0x11, 0x15, 0x24, 0x80, 0x81, 0x84),
    FEATURES: (0x02, 0x04, 0x05, 0x06, 0x84),
    MANAGEMENT_OPCODES: (0x01, 0x06),
}


class Lockdown:
    def __init__(self):
        self.lockable = dict(LOCKABLE)
        #: (interface, scope, opcode or feature), until the next power cycle.
        self.prohibited = set()

    def require_allowed(self, command):
        wanted = [(IN_BAND, ADMIN_OPCODES, command.opcode)]
        if command.opcode == 0x09:
            wanted.append((IN_BAND, FEATURES, dword(command, 10) & 0xFF))
        check(command, self.prohibited.isdisjoint(wanted), 0x023)

    def change(self, command):
        only_bits(command, 0xFF7F)
        cdw10 = dword(command, 10)
        scope, through, target = cdw10 & 0xF, cdw10 >> 5 & 3, cdw10 >> 8
        check(command, scope in self.lockable and through < 3, 0x002)
        check(command, scope != MANAGEMENT_OPCODES or through == 2, 0x002)
        check(command, target in self.lockable[scope], 0x128)
        interfaces = ((IN_BAND,), (IN_BAND, OUT_OF_BAND), (OUT_OF_BAND,))[through]
        entries = {(interface, scope, target) for interface in interfaces}
        if cdw10 & 0x10:
            self.prohibited |= entries
        else:
            self.prohibited -= entries

    def log(self, command, specific):
        contents, scope = specific >> 4, specific & 0xF
        check(command, scope in self.lockable and contents < 3, 0x002)
        listed = [
            target
            for target in self.lockable[scope]
            if not contents or (contents, scope, target) in self.prohibited
        ]
        return bytes([specific, 0, 0, len(listed), *listed])
