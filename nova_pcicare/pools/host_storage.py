"""Finds a host's storage in its configuration, and describes it to a controller."""

from __future__ import annotations

from collections.abc import Callable
import dataclasses
import pathlib
from typing import Any

from nova_pcicare.pools.backing import Backing, Directory, VolumeGroup
from nova_pcicare.pools.ceph import Ceph


def from_conf(conf: Any) -> Backing:
    libvirt = conf.libvirt
    if libvirt.images_type == "rbd":
        return Ceph(
            libvirt.images_rbd_pool, libvirt.rbd_user, libvirt.images_rbd_ceph_conf
        )
    if libvirt.images_type == "lvm":
        return VolumeGroup(conf.host)
    return Directory(pathlib.Path(conf.instances_path))


def operations(storage: Backing) -> dict[str, Callable[..., Any]]:
    """The other end of ``commands.cloud``."""
    return {
        "storage_identity": lambda create: storage.identity(bool(create)),
        "storage_space": lambda: dataclasses.asdict(storage.space()),
        "storage_rivals": lambda identities: sorted(storage.rivals(identities)),
    }
