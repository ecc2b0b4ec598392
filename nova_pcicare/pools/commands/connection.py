"""Finds placement and this host's storage from nova.conf, without importing nova."""

from typing import Any

from oslo_config import cfg

from nova_pcicare.boundary import connection
from nova_pcicare.pools import backing
from nova_pcicare.pools.placement import Placement


def placement(conf: Any) -> Placement:
    return Placement(connection.placement_client(conf))


def storage(conf: Any) -> backing.Backing | None:
    """This host's storage, or None if this is no compute host's configuration."""
    connection.register(
        conf,
        [
            cfg.StrOpt("compute_driver"),
            cfg.StrOpt("instances_path", default="$state_path/instances"),
        ],
    )
    connection.register(
        conf,
        [
            cfg.StrOpt("images_type"),
            cfg.StrOpt("images_rbd_pool", default="rbd"),
            cfg.StrOpt("images_rbd_ceph_conf"),
            cfg.StrOpt("rbd_user"),
        ],
        "libvirt",
    )
    return backing.from_conf(conf) if conf.compute_driver else None
