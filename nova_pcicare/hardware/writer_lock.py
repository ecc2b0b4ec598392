"""Tells whether any process may still be writing to a device.

A cleaner's subprocess or privsep call can outlive nova-compute. Each writer
therefore holds a shared ``flock``, which the kernel drops only when the last
process that has it is gone. No clean starts, and no device is marked clean,
while there is a holder. oslo.concurrency's locks would not do: they are POSIX
locks, which a child does not inherit.
"""

from __future__ import annotations

from collections.abc import Iterator
import contextlib
import fcntl
import os
import pathlib


def path_for(state_dir: str | pathlib.Path, host: str, address: str) -> pathlib.Path:
    """``host`` is nova's ``[DEFAULT] host``: services may share a state_dir."""
    return pathlib.Path(state_dir, "locks", f"{host}_{address}")


@contextlib.contextmanager
def _opened(path: pathlib.Path) -> Iterator[int]:
    path.parent.mkdir(exist_ok=True)
    descriptor = os.open(path, os.O_RDONLY | os.O_CREAT | os.O_NOFOLLOW, 0o644)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def writing(path: pathlib.Path) -> Iterator[int]:
    """Hold the lock, and yield its descriptor for a subprocess to inherit."""
    with _opened(path) as descriptor:
        fcntl.flock(descriptor, fcntl.LOCK_SH)
        yield descriptor


def has_writer(path: pathlib.Path) -> bool:
    with _opened(path) as descriptor:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        # A process forked just now would keep the lock past our close.
        fcntl.flock(descriptor, fcntl.LOCK_UN)
    return False


def is_held(path: pathlib.Path) -> bool:
    """Like ``has_writer``, but creates no file: as root, that would lock nova out."""
    return path.exists() and has_writer(path)
