"""How a simulated command fails."""

from nova_pcicare.hardware.nvme import port

ALL = 0xFFFFFFFF
DO_NOT_RETRY = 1 << 14


def check(command, condition, status):
    if not condition:
        raise port.failure(command.name, status | DO_NOT_RETRY)


def dword(command, number):
    return (*command.dwords, 0, 0, 0, 0, 0, 0)[number - 10]


def only_bits(command, *masks):
    """Refuse reserved bits. The masks are of dwords 10 and up."""
    for index, value in enumerate(command.dwords):
        check(command, not value & ~(masks[index] if index < len(masks) else 0), 0x002)
