"""Keeps a pool's inventory true to its storage and to nova's image cache."""

from __future__ import annotations

from collections.abc import Collection, Mapping
import dataclasses
import hashlib
from typing import Any

from oslo_log import log as logging

from nova_pcicare.boundary.placement import Provider
from nova_pcicare.pools import pool_traits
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


def with_total(inventory: Mapping[str, Any], total: int) -> dict[str, Any]:
    resized = {**inventory, "total": total}
    # As on a host, no one disk may be larger than the storage.
    if inventory.get("max_unit") == inventory.get("total"):
        resized["max_unit"] = total
    return resized


def wanted(
    inventory: Mapping[str, Any], traits: Collection[str], storage_gb: int
) -> dict[str, Any]:
    total = inventory["total"]
    # A Ceph that has no statistics yet says that it holds nothing.
    follows = pool_traits.is_measured(traits) and storage_gb > 0
    if follows and abs(storage_gb - total) > max(total * _DRIFT, 1):
        total = storage_gb
    # Placement refuses to reserve more than there is.
    kept = min(reserved(inventory, traits), total)
    return with_total(inventory, total) | {"reserved": kept}


def follow(
    placement: Placement, pool: Provider, storage_gb: int, cache: ImageCache | None
) -> None:
    """Any member may do this at any time: all come to the same figures."""
    # In this order: a host records the operator's reserve before it changes it.
    before = placement.disk_inventory(pool.uuid)
    traits = placement.traits(pool.uuid)
    if not before:
        return
    new_cache = cache is not None and not cache.is_in(traits)
    adjusts = wanted(before, traits, storage_gb)["reserved"] != before["reserved"]
    if (new_cache or adjusts) and not pool_traits.sizes_in(
        pool_traits.RESERVED, traits
    ):
        placement.set_traits(pool.uuid, [f"{pool_traits.RESERVED}{before['reserved']}"])
    if cache and new_cache:
        size = [f"{cache.prefix}{cache.size_gb}"] if cache.size_gb else []
        placement.set_traits(pool.uuid, size, (cache.prefix,))
        placement.delete_traits(t for t in traits if t.startswith(cache.prefix))

    after = before

    def change(old: dict[str, Any]) -> dict[str, Any]:
        nonlocal after
        after = old and wanted(old, placement.traits(pool.uuid), storage_gb)
        return after

    placement.change_disk_inventory(pool.uuid, change)
    if after and after != before:
        LOG.info(
            "Pool %s now has %d GB, of which %d GB are reserved.",
            pool,
            after["total"],
            after["reserved"],
        )
