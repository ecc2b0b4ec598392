"""The storage that really holds a host's instance disks."""

from __future__ import annotations

import abc
from collections.abc import Callable
import contextlib
import dataclasses
import functools
import hashlib
import json
import os
import pathlib
import subprocess
import tempfile
from typing import Any
import uuid

from oslo_utils import units

from nova_pcicare import errors, text

IDENTITY_FILE = "pcicare-storage-id"
_CEPH_TIMEOUT = 30
_CEPH_ERRORS = (OSError, subprocess.SubprocessError, ValueError, KeyError, TypeError)


class StorageError(errors.PciCareError):
    pass


@dataclasses.dataclass(frozen=True)
class Space:
    total_gb: int
    used_gb: float


class Backing(abc.ABC):
    #: Whether nova's image cache, which is under instances_path, takes room here.
    holds_image_cache = False

    @abc.abstractmethod
    def identity(self, create: bool = False) -> str | None:
        """The same on every host that uses this storage; None until it has one."""

    @abc.abstractmethod
    def space(self) -> Space:
        """What servers can use, which on Ceph is less than its drives hold."""


def from_conf(conf: Any) -> Backing:
    libvirt = conf.libvirt
    if libvirt.images_type == "rbd":
        return Ceph(
            libvirt.images_rbd_pool, libvirt.rbd_user, libvirt.images_rbd_ceph_conf
        )
    if libvirt.images_type == "lvm":
        return VolumeGroup(conf.host)
    return Directory(pathlib.Path(conf.instances_path))


class Directory(Backing):
    """Known by a file in it, as mount points and server names differ by host."""

    holds_image_cache = True

    def __init__(self, path: pathlib.Path) -> None:
        self._path = path

    def __str__(self) -> str:
        return str(self._path)

    def identity(self, create: bool = False) -> str | None:
        file = self._path / IDENTITY_FILE
        try:
            if create and not file.exists():
                self._publish(file)
            with file.open("rb") as opened:
                return _digest(opened.read(100).strip())
        except OSError as error:
            if isinstance(error, FileNotFoundError) and not create:
                return None
            raise self._unusable(error) from error

    def space(self) -> Space:
        try:
            found = os.statvfs(self._path)
        except OSError as error:
            raise self._unusable(error) from error
        used = found.f_blocks - found.f_bfree
        return _space(used * found.f_frsize, found.f_bavail * found.f_frsize)

    def _publish(self, file: pathlib.Path) -> None:
        # Of hosts that race, one wins the link, and none reads half a file.
        with tempfile.NamedTemporaryFile("w", dir=self._path, prefix=".") as draft:
            print(uuid.uuid4(), file=draft, flush=True)
            os.fchmod(draft.fileno(), 0o644)
            os.fsync(draft.fileno())
            with contextlib.suppress(FileExistsError):
                os.link(draft.name, file)

    def _unusable(self, error: OSError) -> StorageError:
        return StorageError(
            f"{self} cannot be used: {error.strerror}. Check instances_path, that it "
            "is mounted, and that nova's user may write there."
        )


class Ceph(Backing):
    def __init__(self, pool: str, user: str | None, conf_file: str | None) -> None:
        self._pool = pool
        self._arguments = ["--id", user] if user else []
        self._arguments += ["--conf", conf_file] if conf_file else []

    def __str__(self) -> str:
        return f"the Ceph pool {self._pool}"

    def identity(self, create: bool = False) -> str:
        return _digest(f"{self._cluster}/{self._pool}".encode())

    def space(self) -> Space:
        name = self._data_pool()
        pools = self._ask(
            ["ceph", "df", "detail"],
            lambda answer: {pool["name"]: pool["stats"] for pool in answer["pools"]},
        )
        if name not in pools:
            raise StorageError(
                f"Ceph has no pool {text.one_line(name)}. Check [libvirt] "
                "images_rbd_pool, and Ceph's rbd_default_data_pool."
            )
        # Both count each byte once. Nova's total counts every replica.
        used, free = pools[name]["stored"], pools[name]["max_avail"]
        if quota := pools[name].get("quota_bytes"):
            free = max(min(free, quota - used), 0)
        return _space(used, free)

    def _data_pool(self) -> str:
        """With erasure coding, images_rbd_pool holds only the images' metadata.

        Librbd knows which of ceph.conf, the monitors and the pool has the last word.
        """
        options = self._ask(
            ["rbd", "config", "pool", "list", self._pool],
            lambda answer: {option["name"]: option["value"] for option in answer},
        )
        return str(options.get("rbd_default_data_pool") or self._pool)

    @functools.cached_property
    def _cluster(self) -> str:
        return str(self._ask(["ceph", "fsid"], lambda answer: answer["fsid"]))

    def _ask(self, command: list[str], parse: Callable[[Any], Any]) -> Any:
        try:
            answer = subprocess.run(
                [*command, "--format=json", *self._arguments],
                capture_output=True,
                check=True,
                text=True,
                timeout=_CEPH_TIMEOUT,
            )
            return parse(json.loads(answer.stdout))
        except _CEPH_ERRORS as error:
            reason = str(getattr(error, "stderr", None) or error).strip()
            raise StorageError(
                text.one_line(f"`{' '.join(command)}` failed: {reason}")
                + ". Check [libvirt] images_rbd_pool, rbd_user and "
                "images_rbd_ceph_conf."
            ) from error


class VolumeGroup(Backing):
    """Nova takes LVM for local, so no two hosts have the same."""

    def __init__(self, host: str) -> None:
        self._host = host

    def __str__(self) -> str:
        return "this host's volume group"

    def identity(self, create: bool = False) -> str:
        return _digest(f"lvm/{self._host}".encode())

    def space(self) -> Space:
        raise StorageError(
            "[libvirt] images_type is lvm, which hosts cannot share. Use a pool only "
            "for a shared directory or for Ceph."
        )


def _space(used_bytes: int, free_bytes: int) -> Space:
    return Space((used_bytes + free_bytes) // units.Gi, round(used_bytes / units.Gi, 1))


def _digest(name: bytes) -> str:
    return hashlib.sha256(name).hexdigest()[:16].upper()
