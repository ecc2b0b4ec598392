"""Zeroes and reads large ranges of a block device that is open for direct I/O."""

from __future__ import annotations

from collections.abc import Callable
from concurrent import futures
import errno
import fcntl
import mmap
import os
import struct

_BLKZEROOUT = 0x127F
_CHUNK_BYTES = 1 << 20
# One lane keeps the drive busy while the other looks at what it read.
_LANES = 2
_PIECE_BYTES = 64 << 10
_BLANKS = (bytes(_PIECE_BYTES), b"\xff" * _PIECE_BYTES)


def is_blank(data: bytes | memoryview) -> bool:
    """Say if this is all zeros or all ones, as erased blocks may read."""
    return any(
        all(
            blank.startswith(data[start : start + _PIECE_BYTES])
            for start in range(0, len(data), _PIECE_BYTES)
        )
        for blank in _BLANKS
    )


def write_zeroes(disk: int, start: int, length: int) -> None:
    """Have the kernel send Write Zeroes, within the drive's limits."""
    fcntl.ioctl(disk, _BLKZEROOUT, struct.pack("QQ", start, length))


def overwrite(disk: int, start: int, length: int, block: bytes = b"") -> None:
    """Write zeros, or that block over and over."""

    def write(buffer: mmap.mmap, offset: int, size: int) -> None:
        if buffer[: len(block)] != block:
            buffer[:] = block * (_CHUNK_BYTES // len(block))
        _require_whole(os.pwrite(disk, memoryview(buffer)[:size], offset), size)

    _in_lanes(write, start, length)


def find_data(
    disk: int, start: int, length: int, block_bytes: int, token: bytes | None
) -> int | None:
    """Return the offset of the token, or with none, of a block that is not blank."""

    def search(buffer: mmap.mmap, offset: int, size: int) -> int | None:
        view = memoryview(buffer)[:size]
        _require_whole(os.preadv(disk, [view], offset), size)
        if is_blank(view):
            return None
        if token:
            found = bytes(view).find(token)
            return None if found < 0 else offset + found
        for block in range(0, size, block_bytes):
            if not is_blank(view[block : block + block_bytes]):
                return offset + block
        return None

    return _in_lanes(search, start, length)


def _require_whole(done: int, wanted: int) -> None:
    if done != wanted:
        raise OSError(errno.EIO, f"only {done} of {wanted} bytes were transferred")


def _in_lanes(
    work: Callable[[mmap.mmap, int, int], int | None], start: int, length: int
) -> int | None:
    end = start + length
    offsets = iter(range(start, end, _CHUNK_BYTES))

    def lane() -> int | None:
        # A mapping is zeroed, and aligned as direct I/O needs.
        buffer = mmap.mmap(-1, _CHUNK_BYTES, flags=mmap.MAP_PRIVATE)
        for offset in offsets:
            found = work(buffer, offset, min(_CHUNK_BYTES, end - offset))
            if found is not None:
                return found
        return None

    with futures.ThreadPoolExecutor(_LANES) as pool:
        lanes = [pool.submit(lane) for _ in range(_LANES)]
    results = [finished.result() for finished in lanes]
    return min((found for found in results if found is not None), default=None)
