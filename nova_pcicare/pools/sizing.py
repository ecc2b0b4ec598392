"""Keeps a pool's inventory true to its storage and to nova's image cache."""

from __future__ import annotations

from collections.abc import Collection, Mapping
import dataclasses
import hashlib
import math
from typing import Any

from oslo_log import log as logging

from nova_pcicare.boundary.placement import Provider
from nova_pcicare.pools import pool_traits
from nova_pcicare.pools.backing import Space
from nova_pcicare.pools.placement import Placement

LOG = logging.getLogger(__name__)

#: Ceph's usable size drifts, and each write is a conflict for a boot under way.
_DRIFT = 0.01


@dataclasses.dataclass(frozen=True)
class ImageCache:
    """Hosts that give the same directory share one cache, so it counts once."""

    directory: str
    size_gb: int

    @property
    def prefix(self) -> str:
        name = hashlib.sha256(self.directory.encode()).hexdigest()[:8].upper()
        return f"{pool_traits.IMAGE_CACHE}{name}_"

    def is_in(self, traits: Collection[str]) -> bool:
        return sum(pool_traits.sizes_in(self.prefix, traits)) == self.size_gb


def reserved(inventory: Mapping[str, Any], traits: Collection[str]) -> int:
    """What the operator reserved, and the image caches."""
    given = max(
        pool_traits.sizes_in(pool_traits.RESERVED, traits),
        default=inventory["reserved"],
    )
    return int(given + sum(pool_traits.sizes_in(pool_traits.IMAGE_CACHE, traits)))


def with_total(
    inventory: Mapping[str, Any], traits: Collection[str], total: int
) -> dict[str, Any]:
    resized = {**inventory, "total": total}
    limits = pool_traits.sizes_in(pool_traits.MAX_DISK, traits)
    # As on a host, no one disk may be larger than the storage.
    if limits or inventory.get("max_unit") == inventory.get("total"):
        resized["max_unit"] = min([total, *limits])
    return resized


def wanted(
    inventory: Mapping[str, Any],
    traits: Collection[str],
    space: Space,
    disks: Collection[int] = (),
) -> tuple[dict[str, Any], bool]:
    """Return a pool's inventory, and whether it is overfull.

    Every move writes its server's allocation again. Placement refuses that for a disk
    above ``max_unit``, and before its release 14 for any disk of a pool that is over
    capacity. So the inventory always has room for these ``disks``.
    """
    total, kept = inventory["total"], reserved(inventory, traits)
    needed = _room_for(sum(disks), inventory["allocation_ratio"])
    overfull = pool_traits.OVERFULL in traits
    if not pool_traits.is_measured(traits):
        # Only the image caches' share gives way. The rest is the operator's.
        given = min(reserved(inventory, _without_caches(traits)), kept)
        kept, overfull = max(min(kept, total - needed), given), False
    # A Ceph that has no statistics yet says that it holds nothing.
    elif space.total_gb:
        size = min(space.total_gb, total) if space.doubt else space.total_gb
        if not overfull and abs(size - total) <= max(total * _DRIFT, 1):
            size = total
        least = max([needed + kept, *disks]) if disks else 0
        total = max(size, least)
        overfull = least > size or (overfull and space.doubt is not None)
    # Placement refuses to reserve more than there is.
    return with_total(inventory, traits, total) | {
        "reserved": min(kept, total)
    }, overfull


def _room_for(allocated: int, ratio: float) -> int:
    room = math.ceil(allocated / ratio)
    return room + (room * ratio < allocated)


def _without_caches(traits: Collection[str]) -> list[str]:
    return [one for one in traits if not one.startswith(pool_traits.IMAGE_CACHE)]


def follow(
    placement: Placement, pool: Provider, space: Space, cache: ImageCache | None
) -> None:
    """Any member may do this at any time: all come to the same figures."""
    # In this order: a host records the operator's reserve before it changes it.
    before = placement.disk_inventory(pool.uuid)
    traits = placement.traits(pool.uuid)
    if not before:
        return
    new_cache = cache is not None and not cache.is_in(traits)
    adjusts = wanted(before, traits, space)[0]["reserved"] != before["reserved"]
    if (new_cache or adjusts) and not pool_traits.sizes_in(
        pool_traits.RESERVED, traits
    ):
        placement.set_traits(pool.uuid, [f"{pool_traits.RESERVED}{before['reserved']}"])
    if cache and new_cache:
        size = [f"{cache.prefix}{cache.size_gb}"] if cache.size_gb else []
        placement.set_traits(pool.uuid, size, (cache.prefix,))
        placement.delete_traits(t for t in traits if t.startswith(cache.prefix))

    after, overfull = before, pool_traits.OVERFULL in traits

    def change(old: dict[str, Any]) -> dict[str, Any]:
        nonlocal after, overfull
        if old:
            disks = list(placement.disks_on(pool.uuid).values())
            after, overfull = wanted(old, placement.traits(pool.uuid), space, disks)
        return old and after

    placement.change_disk_inventory(pool.uuid, change)
    if overfull != (pool_traits.OVERFULL in traits):
        mark = (pool_traits.OVERFULL,)
        placement.set_traits(pool.uuid, mark * overfull, mark)
    if after != before:
        LOG.info(
            "Pool %s now has %d GB, of which %d GB are reserved.",
            pool,
            after["total"],
            after["reserved"],
        )
