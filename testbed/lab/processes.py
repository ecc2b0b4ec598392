"""Background processes, known by a file so that a later command can end them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from concurrent import futures
import contextlib
import os
from pathlib import Path
import signal
import time
from typing import TypeVar

T = TypeVar("T")


class LabError(Exception):
    pass


def wait_for(
    what: str, probe: Callable[[], T | None], timeout: float = 300, pause: float = 0.3
) -> T:
    """Return the first true value of probe()."""
    deadline = time.monotonic() + timeout
    while not (value := probe()):
        if time.monotonic() > deadline:
            raise LabError(f"Gave up after {timeout:.0f} s of waiting for {what}")
        time.sleep(pause)
    return value


def side_by_side(*steps: Callable[[], object]) -> None:
    with futures.ThreadPoolExecutor(len(steps)) as pool:
        for running in [pool.submit(step) for step in steps]:
            running.result()


def _birth(pid: int) -> str | None:
    """What tells a live process from a later one with the same number."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        return None
    # A main thread is a zombie while the other threads still hold their files.
    if fields[0] == "Z" and fields[17] == "1":
        return None
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return f"{boot}:{fields[19]}"


class Daemon:
    """A process group with NAME.pid and NAME.log in a directory."""

    def __init__(self, directory: Path, name: str) -> None:
        self.name = name
        self.log = directory / f"{name}.log"
        self._record = directory / f"{name}.pid"

    @property
    def pid(self) -> int | None:
        try:
            pid, birth = self._record.read_text().split()
        except (FileNotFoundError, ValueError):
            return None
        return int(pid) if _birth(int(pid)) == birth else None

    def start(
        self, argv: Sequence[str | Path], env: Mapping[str, str] | None = None
    ) -> None:
        if self.pid:
            raise LabError(f"{self.name} is already running")
        append = os.O_WRONLY | os.O_CREAT | os.O_APPEND
        pid = os.posix_spawnp(
            argv[0],
            list(argv),
            os.environ if env is None else env,
            file_actions=[
                (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
                (os.POSIX_SPAWN_OPEN, 1, str(self.log), append, 0o644),
                (os.POSIX_SPAWN_DUP2, 1, 2),
            ],
            setsid=True,
        )
        self._record.write_text(f"{pid} {_birth(pid)}")

    def require_running(self) -> None:
        if not self.pid:
            tail = self.log.read_text(errors="replace")[-2000:]
            raise LabError(f"{self.name} has stopped. {self.log} ends:\n{tail}")

    def kill(self) -> None:
        if pid := self.pid:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(pid, signal.SIGKILL)
            wait_for(f"{self.name} to end", lambda: not self.pid, 60, pause=0.02)
            with contextlib.suppress(ChildProcessError):
                os.waitpid(pid, 0)
        self._record.unlink(missing_ok=True)
