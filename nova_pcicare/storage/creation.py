"""Makes a pool, or brings one up to date. Every step can be repeated."""

from collections.abc import Sequence
import dataclasses
from typing import Any

from nova_pcicare import errors
from nova_pcicare.storage import lookup, marks
from nova_pcicare.storage.backing import Backing
from nova_pcicare.storage.consumers import DISK_GB
from nova_pcicare.storage.placement import Placement, Provider, capacity


@dataclasses.dataclass(frozen=True)
class Wish:
    """None keeps what an existing pool has."""

    name: str
    hosts: Sequence[str] = ()
    aggregates: Sequence[str] = ()
    size: int | None = None
    reserved: int | None = None
    allocation_ratio: float | None = None


def create(placement: Placement, wish: Wish, storage: Backing | None) -> Provider:
    """Check everything, and only then write."""
    hosts = [lookup.host(placement, name) for name in wish.hosts]
    for aggregate in wish.aggregates:
        if not placement.members([aggregate]):
            raise errors.PciCareError(
                f"Aggregate {aggregate} has no members in placement. Check the UUID, "
                "or run `nova-manage placement sync_aggregates`."
            )
    pool = lookup.provider(placement, wish.name)
    inventories = placement.inventories(pool.uuid) if pool else {}
    if set(inventories) - {DISK_GB}:
        raise errors.PciCareError(
            f"Provider {pool} exists, and is not a disk pool. Choose another name."
        )
    if not pool and not hosts and not wish.aggregates:
        raise errors.PciCareError("A new pool needs --host or --aggregate.")
    old = inventories.get(DISK_GB, {})
    traits = [marks.SHARING]
    size = wish.size
    if size is None and storage:
        size = storage.space().total_gb
        traits.append(_storage_trait(placement, pool, storage))
    inventory = _inventory(wish, size, old)
    if pool and old and capacity(inventory) < capacity(old):
        used = placement.disk_used(pool.uuid)
        if used > capacity(inventory):
            raise errors.PciCareError(
                f"Pool {pool} would hold {capacity(inventory)} GB, but {used} GB are "
                "allocated. Give a larger --size or --allocation-ratio."
            )

    pool = pool or placement.create_provider(wish.name)
    placement.set_disk_inventory(pool.uuid, inventory)
    placement.set_traits(pool.uuid, traits)
    for aggregate in wish.aggregates:
        placement.add_to_aggregate(pool.uuid, aggregate)
    # An aggregate of the pool's own, named by its UUID, means nothing else to nova.
    for member in [pool, *hosts] if hosts else ():
        placement.add_to_aggregate(member.uuid, pool.uuid)
    return pool


def _storage_trait(
    placement: Placement, pool: Provider | None, storage: Backing
) -> str:
    identity = str(storage.identity(create=True))
    if pool and marks.storage_in(placement.traits(pool.uuid)) not in (None, identity):
        raise errors.PciCareError(
            f"Pool {pool} was made for other storage than {storage}. Run this on one "
            "of its hosts, or give --size."
        )
    return marks.for_storage(identity)


def _inventory(wish: Wish, size: int | None, old: dict[str, Any]) -> dict[str, Any]:
    if size is None and not old:
        raise errors.PciCareError(
            "This configuration has no compute_driver, so there is no storage to "
            "measure. Run this on a compute host of the pool, or give --size."
        )
    inventory = {"reserved": 0, "allocation_ratio": 1.0} | old
    given = {
        "total": size,
        "reserved": wish.reserved,
        "allocation_ratio": wish.allocation_ratio,
    }
    inventory |= {name: value for name, value in given.items() if value is not None}
    # As on a host, no one disk may be larger than the storage.
    if old.get("max_unit") == old.get("total"):
        inventory["max_unit"] = inventory["total"]
    if inventory["reserved"] >= inventory["total"]:
        raise errors.PciCareError(
            f"A pool of {inventory['total']} GB with {inventory['reserved']} GB "
            "reserved has no room. Give a larger --size or a smaller --reserved."
        )
    return inventory
