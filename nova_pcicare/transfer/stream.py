"""Sends volumes from first byte to last, and checks what the other drive then holds.

Each chunk goes as its kind and checksum, followed by its bytes unless it is blank.
Nothing goes the other way, so the source has no request to parse or to obey.
"""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
import dataclasses
import itertools
import mmap
import socket
import struct
from typing import NamedTuple, TypeVar
import zlib

from nova_pcicare.transfer.volumes import Volume, fill

_HEADER = struct.Struct("<BI")
#: The kind of a blank chunk is the byte that fills it, as unwritten blocks read.
_BLANKS, _DATA = (0x00, 0xFF), 0x01
#: Chunks that a drive works on at once.
_DEPTH = 4
#: Chunks written before the first is read back, to leave the drive's own buffer.
_CHECK_LAG = 512

_Result = TypeVar("_Result")


@dataclasses.dataclass
class Progress:
    done_bytes: int = 0
    #: Rises whenever anything gets done.
    steps: int = 0

    def add(self, size: int) -> None:
        self.done_bytes += size
        self.steps += 1


class _Chunk(NamedTuple):
    volume: Volume
    offset: int
    size: int
    kind: int = _DATA
    checksum: int = 0


def send(peer: socket.socket, volumes: Sequence[Volume], progress: Progress) -> None:
    blanks = _blanks(volumes)

    def read(chunk: _Chunk, buffer: memoryview) -> tuple[_Chunk, memoryview]:
        chunk.volume.read(chunk.offset, view := buffer[: chunk.size])
        for kind, blank in blanks.items():
            if blank.startswith(view):
                return chunk._replace(kind=kind), view[:0]
        return chunk._replace(checksum=zlib.crc32(view)), view

    for chunk, data in _side_by_side(read, zip(_chunks(volumes), _buffers(volumes))):
        peer.sendall(_HEADER.pack(chunk.kind, chunk.checksum))
        peer.sendall(data)
        progress.add(chunk.size)


def receive(peer: socket.socket, volumes: Sequence[Volume], progress: Progress) -> None:
    blanks, header = _blanks(volumes), memoryview(bytearray(_HEADER.size))

    def arriving() -> Iterator[tuple[_Chunk, memoryview]]:
        for chunk, buffer in zip(_chunks(volumes), _buffers(volumes)):
            kind, checksum = _HEADER.unpack(fill(peer, header))
            view = buffer[: chunk.size]
            if kind == _DATA:
                fill(peer, view)
            progress.add(chunk.size)
            yield chunk._replace(kind=kind, checksum=checksum), view

    def write(chunk: _Chunk, view: memoryview) -> _Chunk | None:
        if chunk.kind != _DATA:
            # After some erases, an unwritten block reads as noise.
            chunk.volume.read(chunk.offset, view)
            if blanks[chunk.kind].startswith(view):
                return None
            view[:] = blanks[chunk.kind][: chunk.size]
            chunk = chunk._replace(checksum=zlib.crc32(view))
        chunk.volume.write(chunk.offset, view)
        return chunk

    def written_a_while_ago() -> Iterator[_Chunk]:
        recent: collections.deque[_Chunk] = collections.deque()
        for chunk in filter(None, _side_by_side(write, arriving())):
            recent.append(chunk)
            if len(recent) > _CHECK_LAG:
                yield recent.popleft()
        for volume in volumes:
            volume.flush()
        yield from recent

    for _ in _side_by_side(_check, zip(written_a_while_ago(), _buffers(volumes))):
        progress.add(0)


def _check(chunk: _Chunk, buffer: memoryview) -> None:
    chunk.volume.read(chunk.offset, view := buffer[: chunk.size])
    if zlib.crc32(view) != chunk.checksum:
        raise OSError(
            f"{chunk.volume.name} does not read back as it was written, from byte "
            f"{chunk.offset}. Hold that drive, and qualify or replace it"
        )


def _chunks(volumes: Sequence[Volume]) -> Iterator[_Chunk]:
    for volume in volumes:
        for offset in range(0, volume.size, volume.chunk_bytes):
            yield _Chunk(volume, offset, min(volume.chunk_bytes, volume.size - offset))


def _largest(volumes: Sequence[Volume]) -> int:
    return max((volume.chunk_bytes for volume in volumes), default=1)


def _blanks(volumes: Sequence[Volume]) -> dict[int, bytes]:
    return {kind: bytes([kind]) * _largest(volumes) for kind in _BLANKS}


def _buffers(volumes: Sequence[Volume]) -> Iterator[memoryview]:
    """Take turns, with one more than ``_side_by_side`` has in hand."""
    # A mapping is aligned as direct I/O needs.
    ring = [
        memoryview(mmap.mmap(-1, _largest(volumes), flags=mmap.MAP_PRIVATE))
        for _ in range(_DEPTH + 1)
    ]
    return itertools.cycle(ring)


def _side_by_side(
    work: Callable[[_Chunk, memoryview], _Result],
    items: Iterable[tuple[_Chunk, memoryview]],
) -> Iterator[_Result]:
    """Yield the results in order. ``Executor.map`` would take all items at once."""
    pending: collections.deque[Future[_Result]] = collections.deque()
    with ThreadPoolExecutor(_DEPTH) as pool:
        for item in items:
            pending.append(pool.submit(work, *item))
            if len(pending) == _DEPTH:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
