"""Runs ``nova_pcicare.transfer`` for one drive, and relays what it may not reach."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
import contextlib
import json
import os
import socket
import subprocess
import sys
import threading
from typing import Any

from nova_pcicare import errors
from nova_pcicare.privsep.nvme.blocks import Blocks
from nova_pcicare.transfer import volumes

_CHUNK_BYTES = 1 << 20
_LONGEST_REPORT = 1 << 16


class Transfer:
    """The program ends with its input, and so with this daemon."""

    def __init__(
        self, job: Mapping[str, Any], targets: Sequence[Blocks], lock: int, writes: bool
    ) -> None:
        self._reported: dict[str, Any] = {}
        self._of_the_drive: dict[str, Any] = {}
        self._writes = writes
        self._threads: list[threading.Thread] = []
        with contextlib.ExitStack() as handed_over:
            parts = [self._volume(target, handed_over) for target in targets]
            self._process = subprocess.Popen(
                [sys.executable, "-m", "nova_pcicare.transfer"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                pass_fds=[lock, *(part["descriptor"] for part in parts)],
                cwd="/",
            )
        self._start(self._take_reports)
        self.order({**job, "volumes": parts})

    def state(self) -> dict[str, Any]:
        return self._reported | self._of_the_drive

    def order(self, order: Mapping[str, Any]) -> None:
        assert self._process.stdin
        self._process.stdin.write(f"{json.dumps(order)}\n".encode())
        self._process.stdin.flush()

    def end(self) -> None:
        assert self._process.stdin
        # This daemon has no right to signal another user's process.
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.close()
        for thread in self._threads:
            thread.join()

    def _volume(self, target: Blocks, stack: contextlib.ExitStack) -> dict[str, Any]:
        if (disk := target.whole_disk()) is not None:
            access = os.O_RDWR if self._writes else os.O_RDONLY
            descriptor = os.open(f"/proc/self/fd/{disk}", access | os.O_DIRECT)
            stack.callback(os.close, descriptor)
        else:
            ours, theirs = socket.socketpair()
            descriptor = stack.enter_context(theirs).fileno()
            self._start(self._relay, ours, target)
        return {
            "name": f"namespace {target.namespace.nsid}",
            "descriptor": descriptor,
            "size": target.namespace.blocks * target.record_bytes,
            "chunk": _chunk_bytes(target),
            "relayed": disk is None,
        }

    def _start(self, work: Any, *arguments: Any) -> None:
        self._threads.append(threading.Thread(target=work, args=arguments, daemon=True))
        self._threads[-1].start()

    def _take_reports(self) -> None:
        assert self._process.stdout
        with self._process.stdout as reports, contextlib.suppress(ValueError):
            while line := reports.readline(_LONGEST_REPORT):
                self._reported = self._reported | json.loads(line)
        if status := self._process.wait():
            ended = {"error": f"its program ended with status {status}"}
            self._reported = ended | self._reported

    def _relay(self, program: socket.socket, target: Blocks) -> None:
        with program:
            try:
                while True:
                    self._answer(program, target)
            except ConnectionError:
                pass  # The program has ended, and says why.
            except (errors.PciCareError, OSError) as error:
                self._of_the_drive = {"error": str(error)}

    def _answer(self, program: socket.socket, target: Blocks) -> None:
        request = volumes.fill(program, memoryview(bytearray(volumes.REQUEST.size)))
        kind, offset, length = volumes.REQUEST.unpack(request)
        first, data = offset // target.record_bytes, b""
        if length > _chunk_bytes(target) or not (self._writes or kind == volumes.READ):
            raise errors.CleanFailed("Its program asked for more than it may.")
        if kind == volumes.READ:
            data = target.read_records(first, length // target.record_bytes)
        elif kind == volumes.WRITE:
            records = volumes.fill(program, memoryview(bytearray(length)))
            target.write_records(first, bytes(records))
        else:
            target.flush()
        program.sendall(volumes.DONE + data)


def _chunk_bytes(target: Blocks) -> int:
    return _CHUNK_BYTES // target.namespace.format.block_bytes * target.record_bytes
