"""The ioctls of the kernel's ``linux/nvme_ioctl.h``."""

import ctypes
import fcntl
import struct

from nova_pcicare.hardware.nvme import port

NAMESPACE_ID = 0x4E40
ADMIN = 0xC0484E41
IO = 0xC0484E43
RESCAN = 0x4E46

# struct nvme_passthru_cmd: opcode, nsid, the metadata's and the data's address and
# length, dwords 10 to 15, timeout_ms, result.
_PASSTHRU = struct.Struct("=B3xI8xQQII6III")


def submit(descriptor: int, request: int, command: port.Command) -> port.Completion:
    data = ctypes.create_string_buffer(command.data, len(command.data))
    metadata = ctypes.create_string_buffer(command.metadata, len(command.metadata))
    passthru = bytearray(
        _PASSTHRU.pack(
            command.opcode,
            command.nsid,
            ctypes.addressof(metadata) if command.metadata else 0,
            ctypes.addressof(data) if command.data else 0,
            len(command.metadata),
            len(command.data),
            *(*command.dwords, 0, 0, 0, 0, 0, 0)[:6],
            min(max(int(command.timeout_seconds * 1000), 0), 0x7FFFFFFF),
            0,
        )
    )
    status = fcntl.ioctl(descriptor, request, passthru)
    if status:
        raise port.failure(command.name, status)
    return port.Completion(
        _PASSTHRU.unpack(passthru)[-1],
        data.raw,
        metadata.raw,
    )
