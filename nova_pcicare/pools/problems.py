"""What can be wrong between a pool and its storage, as logs and commands say it."""

from nova_pcicare.boundary.placement import Provider
from nova_pcicare.pools.backing import Backing, Space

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


def wrong_size(pool: Provider, total: int, storage: Backing, space: Space) -> list[str]:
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
