"""Where our udev rule lies, and whether the host's udev reads it from there."""

from __future__ import annotations

import contextlib
import os
import pathlib

import psutil

RULE = pathlib.Path("/etc/udev/rules.d/10-nova-pcicare.rules")
PROC = pathlib.Path("/proc")
# The kernel gives its first PID namespace a fixed number, PROC_PID_INIT_INO.
_HOSTS_PID_NAMESPACE = f"pid:[{0xEFFFFFFC}]"


def sees_hosts_processes() -> bool:
    return os.readlink(PROC / "self/ns/pid") == _HOSTS_PID_NAMESPACE


def out_of_reach() -> str | None:
    """Say why a rule that is written here would not protect the host."""
    rules = RULE.parent
    mounted = {mount.mountpoint for mount in psutil.disk_partitions(all=True)}
    if _in_a_container() and not mounted & {str(rules), str(rules.parent)}:
        return explained(f"{rules} is this container's own")
    if rules.exists() and os.statvfs(rules).f_flag & os.ST_RDONLY:
        return explained(f"{rules} is read-only")
    return None


def explained(problem: str) -> str:
    return (
        f"{problem}, so the host's udev can activate tenants' volumes and publish "
        f"their labels. Give nova-compute the host's {RULE.parent}, writable."
    )


def _in_a_container() -> bool:
    if not sees_hosts_processes():
        return True
    # With hidepid, which no container engine sets, process 1 cannot be read.
    with contextlib.suppress(OSError):
        return _root_of("1") != _root_of("self")
    return False


def _root_of(process: str) -> list[list[bytes]]:
    """Return the device and the directory of what a process has as its root."""
    table = (PROC / process / "mountinfo").read_bytes().splitlines()
    return [row[2:4] for row in map(bytes.split, table) if row[4] == b"/"][-1:]
