"""Debian packages for the lab, installed without starting their services."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
import contextlib
import fcntl
import os
from pathlib import Path
import subprocess
import sys

# Outside the checkout, because the guest's unprivileged users must read it.
CACHE = Path("/var/cache/nova-pcicare-lab")
SERVICE_POLICY = Path("/usr/sbin/policy-rc.d")


@contextlib.contextmanager
def exclusive(name: str) -> Iterator[None]:
    """Let one process at a time prepare the named part of the cache."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def apt_get(*arguments: str, cwd: Path | None = None) -> None:
    options = ["-o", "DPkg::Lock::Timeout=300", "-o", "APT::Sandbox::User=root"]
    subprocess.run(
        ["apt-get", "-qq", *options, *arguments],
        env={**os.environ, "DEBIAN_FRONTEND": "noninteractive"},
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        check=True,
    )


def install(packages: Iterable[str]) -> None:
    with exclusive("apt"):
        missing = sorted(set(packages) - _installed())
        if not missing:
            return
        print("Installing", *missing, file=sys.stderr)
        apt_get("update")
        with _services_held_back():
            apt_get("install", "--no-install-recommends", *missing)


def _installed() -> set[str]:
    listing = subprocess.check_output(
        ["dpkg-query", "-W", "-f", "${Package} ${db:Status-Status}\n"], text=True
    )
    rows = (line.split() for line in listing.splitlines())
    return {name for name, status in rows if status == "installed"}


@contextlib.contextmanager
def _services_held_back() -> Iterator[None]:
    """Neither start new services nor enable them for the next boot."""
    enabled = Path("/etc/systemd/system/multi-user.target.wants")
    before = set(enabled.glob("*"))
    ours = not SERVICE_POLICY.exists()
    if ours:
        SERVICE_POLICY.write_text("#!/bin/sh\nexit 101\n")
        SERVICE_POLICY.chmod(0o755)
    try:
        yield
    finally:
        if ours:
            SERVICE_POLICY.unlink()
        for link in set(enabled.glob("*")) - before:
            link.unlink()
