"""Reads and writes the blocks of one namespace, in whatever format it has.

The kernel shows a namespace with extended blocks as a disk of 0 bytes, and hides
separate metadata. So its disk is used only when it is exactly the namespace, and
everything else goes through NVMe I/O commands.
"""

from __future__ import annotations

from collections.abc import Iterator
import itertools
import os

from nova_pcicare import errors
from nova_pcicare.hardware.nvme import pages, port
from nova_pcicare.privsep.nvme import bulk

_FLUSH, _WRITE, _READ, _WRITE_ZEROES = 0x00, 0x01, 0x02, 0x08
_GENERATE_PROTECTION = 1 << 29
_MAX_COMMAND_BLOCKS = 1 << 16  # The count has 16 bits and starts from 1.
_MAX_TRANSFER_BYTES = 128 << 10
_INTEL = 0x8086


class Blocks:
    def __init__(
        self, link: port.Port, controller: pages.Controller, namespace: pages.Namespace
    ) -> None:
        self._port = link
        self.namespace = namespace
        self._format = namespace.format
        self.record_bytes = self._format.block_bytes + self._format.metadata_bytes
        # For several Intel models the kernel sends a discard in place of Write Zeroes.
        self._kernel_may_discard = controller.vid == _INTEL
        limit = _MAX_TRANSFER_BYTES
        if controller.mdts:
            limit = min(limit, 4096 << controller.mdts)
        # A power of two keeps transfers aligned. QEMU 7.2 loses metadata otherwise.
        self._transfer_blocks = 1 << max(1, limit // self.record_bytes).bit_length() - 1

    def read(self, first: int, count: int = 1) -> Iterator[tuple[bytes, bytes]]:
        """Yield each block's data and metadata."""
        size, extra = self._format.block_bytes, self._format.metadata_bytes
        for start, number in self._split(first, count, self._transfer_blocks):
            try:
                answer = self._transfer("a read", _READ, start, number, b"\0", b"\0")
            except port.CommandFailed as error:
                if error.status != port.Status.UNWRITTEN_BLOCK:
                    raise
                # The other blocks of the range may hold data all the same.
                if number == 1:
                    yield bytes(size), bytes(extra)
                else:
                    for block in range(start, start + number):
                        yield from self.read(block)
                continue
            for index in range(number):
                if self._format.extended:
                    at = index * self.record_bytes
                    record = answer.data[at : at + self.record_bytes]
                    yield record[:size], record[size:]
                else:
                    yield (
                        answer.data[index * size : (index + 1) * size],
                        answer.metadata[index * extra : (index + 1) * extra],
                    )

    def read_bytes(self, offset: int, length: int) -> bytes:
        """Return that much data, or less at the end of the namespace."""
        size = self._format.block_bytes
        first, skip = divmod(offset, size)
        count = min(-(-(skip + length) // size), self.namespace.blocks - first)
        if count <= 0:
            return b""
        return b"".join(data for data, _ in self.read(first, count))[skip:][:length]

    def read_records(self, first: int, count: int) -> bytes:
        """Return each block followed by its metadata, protection information too."""
        return b"".join(itertools.chain.from_iterable(self.read(first, count)))

    def write_records(self, first: int, records: bytes) -> None:
        """Write what ``read_records`` gave. The drive checks and adds nothing."""
        size, record = self._format.block_bytes, self.record_bytes
        count = len(records) // record
        for start, number in self._split(first, count, self._transfer_blocks):
            data, extra = records[(start - first) * record :][: number * record], b""
            if not self._format.extended:
                starts = range(0, len(data), record)
                extra = b"".join(data[at + size : at + record] for at in starts)
                data = b"".join(data[at : at + size] for at in starts)
            self._send("a write", _WRITE, start, number, data, extra)

    def fill(self, first: int, count: int, pattern: bytes) -> None:
        # Protection information of all ones tells the drive not to check it.
        metadata = b"\xff" if self._format.protection else pattern
        for start, number in self._split(first, count, self._transfer_blocks):
            self._transfer("a write", _WRITE, start, number, pattern, metadata)

    def flush(self) -> None:
        self._port.io(port.Command("a flush", _FLUSH, self.namespace.nsid))

    def zero(self, first: int, count: int, offload: bool) -> None:
        """Write zeros, with Write Zeroes if ``offload``. A discard would not do."""
        self._require_range(first, count)
        size = self._format.block_bytes
        disk = self.whole_disk()
        if disk is not None and not (offload and self._kernel_may_discard):
            if offload:
                bulk.write_zeroes(disk, first * size, count * size)
            else:
                bulk.overwrite(disk, first * size, count * size)
        elif offload:
            for start, number in self._split(first, count, _MAX_COMMAND_BLOCKS):
                self._write_zeroes(start, number)
        else:
            self.fill(first, count, b"\0")

    def write_pattern(self, first: int, count: int, token: bytes) -> None:
        self._require_range(first, count)
        size = self._format.block_bytes
        # The rest is random, so that a drive cannot compress it away.
        block = token + os.urandom(size - len(token))
        disk = self.whole_disk()
        if disk is None:
            self.fill(first, count, block)
        else:
            bulk.overwrite(disk, first * size, count * size, block)

    def find_data(self, first: int, count: int, token: bytes | None) -> int | None:
        """Return a block that has the token, or with none, that is not blank."""
        self._require_range(first, count)
        size = self._format.block_bytes
        disk = self.whole_disk()
        if disk is not None:
            offset = bulk.find_data(disk, first * size, count * size, size, token)
            return None if offset is None else offset // size
        for block, (data, metadata) in enumerate(self.read(first, count), first):
            if token in data + metadata if token else not self.is_blank(data, metadata):
                return block
        return None

    def is_blank(self, data: bytes, metadata: bytes) -> bool:
        # The drive computes protection information, so that is never blank.
        return bulk.is_blank(data) and (
            bool(self._format.protection) or bulk.is_blank(metadata)
        )

    def whole_disk(self) -> int | None:
        disk = self._port.disk(self.namespace.nsid)
        if disk is None or self._format.metadata_bytes:
            return None
        whole = os.lseek(disk, 0, os.SEEK_END) == self.namespace.size_bytes
        return disk if whole else None

    def _write_zeroes(self, first: int, count: int) -> None:
        flags = _GENERATE_PROTECTION if self._format.protection else 0
        low, high = first & 0xFFFFFFFF, first >> 32
        tag = low if self._format.protection & 0b111 in (1, 2) else 0
        dwords = (low, high, count - 1 | flags, 0, tag)
        try:
            self._port.io(
                port.Command("Write Zeroes", _WRITE_ZEROES, self.namespace.nsid, dwords)
            )
        except port.CommandFailed as error:
            # A drive may have a lower limit of its own.
            if error.status != port.Status.INVALID_FIELD or count == 1:
                raise
            for start, number in self._split(first, count, (count + 1) // 2):
                self._write_zeroes(start, number)

    def _transfer(
        self, name: str, opcode: int, first: int, count: int, data: bytes, extra: bytes
    ) -> port.Completion:
        data = _repeat(data, self._format.block_bytes)
        extra = _repeat(extra, self._format.metadata_bytes)
        if self._format.extended:
            data, extra = data + extra, b""
        return self._send(name, opcode, first, count, data * count, extra * count)

    def _send(
        self, name: str, opcode: int, first: int, count: int, data: bytes, extra: bytes
    ) -> port.Completion:
        return self._port.io(
            port.Command(
                f"{name} at block {first} of namespace {self.namespace.nsid}",
                opcode,
                self.namespace.nsid,
                (first & 0xFFFFFFFF, first >> 32, count - 1),
                data,
                extra,
            )
        )

    def _require_range(self, first: int, count: int) -> None:
        if not 0 <= first < first + count <= self.namespace.blocks:
            raise errors.CleanFailed(
                f"Namespace {self.namespace.nsid} has {self.namespace.blocks} "
                f"blocks, which do not include {count} from block {first}."
            )

    def _split(self, first: int, count: int, most: int) -> Iterator[tuple[int, int]]:
        self._require_range(first, count)
        for start in range(first, first + count, most):
            yield start, min(most, first + count - start)


def _repeat(pattern: bytes, size: int) -> bytes:
    return (pattern * (size // len(pattern) + 1))[:size]
