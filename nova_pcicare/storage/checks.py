"""Checks of one compute host. They raise ``PciCareError`` when they cannot tell."""

from collections.abc import Mapping
from typing import Any

from nova_pcicare.storage import lookup, marks
from nova_pcicare.storage.backing import Backing, Space
from nova_pcicare.storage.consumers import DISK_GB
from nova_pcicare.storage.placement import Placement, Provider

#: Ceph's usable size drifts as its data is rebalanced.
_SIZE_TOLERANCE = 1.05


def wrong_pool(placement: Placement, storage: Backing, node_uuid: str) -> list[str]:
    """Signs that a pool which this node has joined, or would, is not its storage."""
    pools = lookup.pools_shared_by(placement, node_uuid)
    joined = marks.pool_in(placement.traits(node_uuid))
    problems = []
    for pool in [pool for pool in pools if pool.uuid == joined] or pools:
        identity = storage.identity()
        if recorded := marks.storage_in(placement.traits(pool.uuid)):
            foreign = recorded != identity
        elif joined == pool.uuid:
            marked = placement.providers(required=marks.for_pool(pool.uuid))
            others = [
                marks.storage_in(placement.traits(host.uuid))
                for host in marked
                if host.uuid != node_uuid
            ]
            foreign = 2 * others.count(identity) < len(others)
        else:
            foreign = False
        if foreign:
            problems.append(
                f"Pool {pool} is on other storage than {storage}. Mount the pool's "
                "storage, or take this host out of the pool's aggregate."
            )
        else:
            inventory = placement.inventories(pool.uuid)[DISK_GB]
            problems += oversized(pool, inventory, storage, storage.space())
    return problems


def depends_on_pool(placement: Placement, node_uuid: str) -> bool:
    """Whether any server or migration on this node has its disk on a pool."""
    pools = {pool.uuid for pool in lookup.pools_shared_by(placement, node_uuid)}
    if joined := marks.pool_in(placement.traits(node_uuid)):
        pools.update(found.uuid for found in placement.providers(uuid=joined))
    here = set(placement.disks_on(node_uuid)) if pools else set()
    return any(here & set(placement.disks_on(pool)) for pool in pools)


def oversized(
    pool: Provider, inventory: Mapping[str, Any], storage: Backing, space: Space
) -> list[str]:
    if inventory["total"] <= (space.total_gb + 1) * _SIZE_TOLERANCE:
        return []
    return [
        f"Pool {pool} has a size of {inventory['total']} GB, but {storage} holds "
        f"{space.total_gb} GB. Run `nova-pcicare pool create` again without --size, "
        "and overcommit with --allocation-ratio."
    ]
