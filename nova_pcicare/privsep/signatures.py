"""Names what is on a disk, with util-linux's ``blkid``.

It gets a copy of the disk's two ends, where signatures are, and never the disk.
That also works for NVMe formats that the kernel shows no disk for. It parses a
tenant's bytes, so it never runs as root.
"""

from __future__ import annotations

from collections.abc import Callable
import ctypes
import hashlib
import os
import shutil
import subprocess
from typing import Any

from nova_pcicare import errors

Read = Callable[[int, int], bytes]

_END_BYTES = 2 << 20
_SEARCH_PATH = f"/usr/sbin:/sbin:{os.defpath}"
_FOUND, _NOTHING, _SEVERAL = 0, 2, 8
_CLOEXEC = 1
_AS_NOBODY: dict[str, Any] = {"user": 65534, "group": 65534, "extra_groups": []}


def find(read: Read, size: int) -> str | None:
    """Name the signature on a disk, given a way to read (offset, length)."""
    program = shutil.which("blkid", path=_SEARCH_PATH)
    if program is None:
        raise errors.HostFault("program", "There is no blkid. Install util-linux.")
    with open(_file_in_memory(), "wb", buffering=0) as copy:
        copy.truncate(size)
        for offset, data in _ends(read, size):
            os.pwrite(copy.fileno(), data, offset)
        path = f"/proc/self/fd/{copy.fileno()}"
        # To blkid, a path that it cannot open is one with no signature.
        if not os.path.exists(path):
            raise errors.HostFault("proc", "The privileged daemon needs /proc mounted.")
        # Types only: a label is a tenant's text.
        options = ["--probe", "-s", "TYPE", "-s", "PTTYPE", "-o", "value"]
        try:
            probe = subprocess.run(
                [program, *options, path],
                pass_fds=[copy.fileno()],
                capture_output=True,
                text=True,
                timeout=60,
                cwd="/",
                **(_AS_NOBODY if os.geteuid() == 0 else {}),
            )
        except OSError as error:
            raise errors.HostFault(
                "program",
                f"blkid cannot be run as nobody: {error}. The privileged daemon needs "
                "CAP_SETUID and CAP_SETGID.",
            ) from error
        except subprocess.TimeoutExpired:
            return "contents on which blkid timed out"
    if probe.returncode == _SEVERAL:
        return "several signatures"
    if probe.returncode not in (_FOUND, _NOTHING):
        raise errors.HostFault("program", f"blkid failed: {probe.stderr.strip()}")
    names = " and ".join(probe.stdout.split())
    return f"a signature of {names}" if names else None


def _file_in_memory() -> int:
    """Conda's and other portable builds of Python lack ``os.memfd_create``."""
    descriptor: int = ctypes.CDLL(None, use_errno=True).memfd_create(b"ends", _CLOEXEC)
    if descriptor < 0:
        cause = os.strerror(ctypes.get_errno())
        raise errors.HostFault(
            "program",
            f"blkid needs a file in memory: {cause}. Let the privileged daemon call "
            "memfd_create, and check its limits on memory and open files.",
        )
    return descriptor


def digest(read: Read, size: int) -> str:
    """Tell one content of a disk's two ends from another."""
    return hashlib.sha256(b"".join(data for _, data in _ends(read, size))).hexdigest()


def _ends(read: Read, size: int) -> list[tuple[int, bytes]]:
    length = min(_END_BYTES, size)
    return [(offset, read(offset, length)) for offset in sorted({0, size - length})]
