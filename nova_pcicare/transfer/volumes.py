"""A namespace as a run of bytes, reached by its disk or through the daemon."""

from __future__ import annotations

import abc
import dataclasses
import errno
import os
import socket
import struct
import threading

READ, WRITE, FLUSH = range(3)
#: To the daemon: what to do, an offset and a length. It answers ``DONE``.
REQUEST = struct.Struct("<BQI")
DONE = b"."


def fill(connection: socket.socket, view: memoryview) -> memoryview:
    done = 0
    while done < len(view):
        if not (count := connection.recv_into(view[done:])):
            raise ConnectionError("the other side ended the copy early")
        done += count
    return view


@dataclasses.dataclass
class Volume(abc.ABC):
    name: str
    descriptor: int
    size: int
    #: A whole number of blocks.
    chunk_bytes: int

    @abc.abstractmethod
    def read(self, offset: int, view: memoryview) -> None: ...

    @abc.abstractmethod
    def write(self, offset: int, view: memoryview) -> None: ...

    @abc.abstractmethod
    def flush(self) -> None: ...


class Disk(Volume):
    """Open for direct I/O, so that the check reads the drive and not a cache."""

    def read(self, offset: int, view: memoryview) -> None:
        _require_whole(os.preadv(self.descriptor, [view], offset), view)

    def write(self, offset: int, view: memoryview) -> None:
        _require_whole(os.pwrite(self.descriptor, view, offset), view)

    def flush(self) -> None:
        os.fsync(self.descriptor)


@dataclasses.dataclass
class Relayed(Volume):
    """Blocks with metadata take NVMe commands, which only the daemon may send."""

    def __post_init__(self) -> None:
        self._daemon = socket.socket(fileno=self.descriptor)
        self._daemon.setblocking(True)
        self._turn = threading.Lock()

    def read(self, offset: int, view: memoryview) -> None:
        with self._turn:
            self._ask(READ, offset, len(view))
            fill(self._daemon, view)

    def write(self, offset: int, view: memoryview) -> None:
        with self._turn:
            self._ask(WRITE, offset, len(view), view)

    def flush(self) -> None:
        with self._turn:
            self._ask(FLUSH, 0, 0)

    def _ask(
        self, kind: int, offset: int, length: int, data: bytes | memoryview = b""
    ) -> None:
        self._daemon.sendall(REQUEST.pack(kind, offset, length) + data)
        fill(self._daemon, memoryview(bytearray(DONE)))


def of(name: str, descriptor: int, size: int, chunk: int, relayed: bool) -> Volume:
    return (Relayed if relayed else Disk)(name, descriptor, size, chunk)


def _require_whole(done: int, view: memoryview) -> None:
    if done != len(view):
        raise OSError(errno.EIO, f"only {done} of {len(view)} bytes were transferred")
