"""How a simulated command fails."""

from nova_pcicare.hardware.nvme import port

ALL = 0xFFFFFFFF


def check(command, condition, status):
    if not condition:
        raise port.CommandFailed(command.name, status)


def dword(command, number):
    return (*command.dwords, 0, 0, 0, 0, 0, 0)[number - 10]


def only_bits(command, *masks):
    """Refuse reserved bits. The masks are of dwords 10 and up."""
    for index, value in enumerate(command.dwords):
        check(command, not value & ~(masks[index] if index < len(masks) else 0), 0x002)
