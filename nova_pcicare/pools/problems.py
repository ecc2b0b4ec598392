"""What can be wrong between a pool and its storage, as logs and commands say it."""

from collections.abc import Collection

from nova_pcicare.boundary.placement import Provider
from nova_pcicare.pools import lookup, pool_traits
from nova_pcicare.pools.backing import Backing, Space
from nova_pcicare.pools.placement import Placement

#: Ceph's usable size drifts as its data is rebalanced.
_SIZE_TOLERANCE = 1.05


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


def overfull(pool: Provider) -> str:
    return (
        f"Pool {pool} has more allocated than its storage now holds. It takes no new "
        "disk, but its servers can move. Add storage or free some, or raise its "
        "allocation ratio."
    )


def contention(placement: Placement, pool: Provider, storage: Backing) -> list[str]:
    marks = placement.traits_in_use(pool_traits.STORAGE)
    identities = [mark.removeprefix(pool_traits.STORAGE) for mark in marks]
    return [
        f"Pool {pool} and pool {other} fill the same OSDs, and each is sold in full. "
        "Give their Ceph pools quotas that together fit, or OSDs of their own."
        for identity in sorted(storage.rivals(identities))
        for other in lookup.pools_on(placement, identity)
    ]


def wrong_size(
    pool: Provider, total: int, traits: Collection[str], storage: Backing, space: Space
) -> list[str]:
    if pool_traits.OVERFULL in traits:
        return [overfull(pool)]
    if space.doubt and space.total_gb >= total:
        return [f"Pool {pool} does not grow while {space.doubt}. Check `ceph status`."]
    smaller, larger = sorted((total, space.total_gb))
    if larger <= (smaller + 1) * _SIZE_TOLERANCE:
        return []
    oversold = total > space.total_gb
    aim = (
        "overcommit with --allocation-ratio"
        if oversold
        else "keep room with --reserved"
    )
    return [
        f"Pool {pool} has a size of {total} GB, but {storage} holds {space.total_gb} "
        "GB. Run `nova-pcicare pool create --size auto` to have it follow the "
        f"storage, and {aim}."
    ]
