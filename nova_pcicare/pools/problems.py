"""Checks of one compute host. They raise ``PciCareError`` when they cannot tell."""

from collections.abc import Mapping
from typing import Any

from nova_pcicare.boundary.placement import Provider
from nova_pcicare.pools import lookup, pool_traits
from nova_pcicare.pools.backing import Backing, Space
from nova_pcicare.pools.consumers import DISK_GB
from nova_pcicare.pools.placement import Placement

#: Ceph's usable size drifts as its data is rebalanced.
_SIZE_TOLERANCE = 1.05


def wrong_pool(placement: Placement, storage: Backing, node_uuid: str) -> list[str]:
    """Signs that a pool which this node has joined, or would, is not its storage."""
    pools = lookup.pools_shared_by(placement, node_uuid)
    joined = pool_traits.pool_in(placement.traits(node_uuid))
    problems = []
    for pool in [pool for pool in pools if pool.uuid == joined] or pools:
        if lookup.storage_of(placement, pool.uuid) not in (None, storage.identity()):
            problems.append(
                f"Pool {pool} is on other storage than {storage}. Mount the pool's "
                "storage, or take this host out with `nova-pcicare pool remove-host`."
            )
        else:
            inventory = placement.inventories(pool.uuid)[DISK_GB]
            problems += _oversized(pool, inventory, storage, storage.space())
    return problems


def miscounted(placement: Placement, storage: Backing, node_uuid: str) -> list[str]:
    """Signs that this node's storage is a pool's, and is not sold as it is."""
    identity = storage.identity()
    pools = lookup.pools_on(placement, identity) if identity else []
    joined = lookup.joined_pool(placement, node_uuid)
    for pool in pools:
        if pool.uuid == joined:
            inventory = placement.inventories(pool.uuid)[DISK_GB]
            return _undersized(pool, inventory, storage, storage.space())
    return [not_joined(pool, storage) for pool in pools]


def depends_on_pool(placement: Placement, node_uuid: str) -> bool:
    """Whether any server or migration on this node has its disk on a pool."""
    pools = {pool.uuid for pool in lookup.pools_shared_by(placement, node_uuid)}
    if joined := pool_traits.pool_in(placement.traits(node_uuid)):
        pools.update(found.uuid for found in placement.providers(uuid=joined))
    here = set(placement.disks_on(node_uuid)) if pools else set()
    return any(here & set(placement.disks_on(pool)) for pool in pools)


def not_joined(pool: Provider, storage: Backing) -> str:
    return (
        f"This host has not joined pool {pool}, which is on {storage}, so that "
        "storage is counted twice. If that lasts, add the host with `nova-pcicare pool "
        "create --host`, and check its shared_disk_provider."
    )


def lost(pool: Provider, storage: Backing) -> str:
    return (
        f"{storage} is no longer the storage of pool {pool}, so the host must take no "
        "server. Check the mount. If the storage was replaced on purpose, run "
        "`nova-pcicare pool create --new-storage` here."
    )


def wrong_size(
    pool: Provider, inventory: Mapping[str, Any], storage: Backing, space: Space
) -> list[str]:
    facts = pool, inventory, storage, space
    return _oversized(*facts) + _undersized(*facts)


def _oversized(
    pool: Provider, inventory: Mapping[str, Any], storage: Backing, space: Space
) -> list[str]:
    if inventory["total"] <= (space.total_gb + 1) * _SIZE_TOLERANCE:
        return []
    return [_resize(pool, inventory, storage, space, "overcommit", "allocation-ratio")]


def _undersized(
    pool: Provider, inventory: Mapping[str, Any], storage: Backing, space: Space
) -> list[str]:
    if space.total_gb <= (inventory["total"] + 1) * _SIZE_TOLERANCE:
        return []
    return [_resize(pool, inventory, storage, space, "keep room", "reserved")]


def _resize(
    pool: Provider,
    inventory: Mapping[str, Any],
    storage: Backing,
    space: Space,
    aim: str,
    flag: str,
) -> str:
    return (
        f"Pool {pool} has a size of {inventory['total']} GB, but {storage} holds "
        f"{space.total_gb} GB. Run `nova-pcicare pool create --size auto` to have it "
        f"follow the storage, and {aim} with --{flag}."
    )
