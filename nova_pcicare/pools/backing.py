"""The storage that really holds a host's instance disks."""

from __future__ import annotations

import abc
from collections.abc import Collection
import contextlib
import dataclasses
import hashlib
import os
import pathlib
import tempfile
import uuid

from oslo_utils import units

from nova_pcicare import errors

IDENTITY_FILE = "pcicare-storage-id"


class StorageError(errors.PciCareError):
    pass


class NoMember(StorageError):
    """No host that has the storage can be asked."""


@dataclasses.dataclass(frozen=True)
class Space:
    total_gb: int
    used_gb: float
    #: Why the total may be too large at the moment.
    doubt: str | None = None

    @classmethod
    def of(cls, used_bytes: int, free_bytes: int) -> Space:
        total = (used_bytes + free_bytes) // units.Gi
        return cls(total, round(used_bytes / units.Gi, 1))


class Backing(abc.ABC):
    #: Whether nova's image cache, which is under instances_path, takes room here.
    holds_image_cache = False

    @abc.abstractmethod
    def identity(self, create: bool = False) -> str | None:
        """The same on every host that uses this storage; None until it has one."""

    @abc.abstractmethod
    def space(self) -> Space:
        """What servers can use, which on Ceph is less than its drives hold."""

    def rivals(self, identities: Collection[str]) -> set[str]:
        """Return those of these other storages that fill the same drives."""
        return set()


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
                return digest(opened.read(100).strip())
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
        return Space.of(used * found.f_frsize, found.f_bavail * found.f_frsize)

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


class VolumeGroup(Backing):
    """Nova takes LVM for local, so no two hosts have the same."""

    def __init__(self, host: str) -> None:
        self._host = host

    def __str__(self) -> str:
        return "this host's volume group"

    def identity(self, create: bool = False) -> str:
        return digest(f"lvm/{self._host}".encode())

    def space(self) -> Space:
        raise StorageError(
            "[libvirt] images_type is lvm, which hosts cannot share. Use a pool only "
            "for a shared directory or for Ceph."
        )


def digest(name: bytes) -> str:
    return hashlib.sha256(name).hexdigest()[:16].upper()
