"""Makes a pool, or brings one up to date. Every step can be repeated."""

from __future__ import annotations

from collections.abc import Callable, Sequence
import contextlib
import dataclasses
from typing import Any

from nova_pcicare import errors, text
from nova_pcicare.boundary.placement import Provider
from nova_pcicare.pools import lookup, pool_traits, sizing
from nova_pcicare.pools.backing import Backing, NoMember
from nova_pcicare.pools.consumers import DISK_GB
from nova_pcicare.pools.placement import Placement, capacity


@dataclasses.dataclass(frozen=True)
class PoolRequest:
    """None keeps what an existing pool has."""

    name: str
    hosts: Sequence[str] = ()
    aggregates: Sequence[str] = ()
    size: int | None = None
    reserved: int | None = None
    allocation_ratio: float | None = None
    #: The most GB for one disk. 0 ends the limit.
    max_disk: int | None = None
    #: Give up a size that the operator gave, and follow the storage.
    measure: bool = False
    #: Take this host's storage for the pool's, whatever the pool was made for.
    new_storage: bool = False


def create(
    placement: Placement,
    request: PoolRequest,
    storage_of: Callable[[Sequence[Provider]], Backing],
) -> Provider:
    """Check everything, and only then write."""
    hosts = [lookup.host(placement, name) for name in request.hosts]
    members = list(hosts)
    for aggregate in request.aggregates:
        members += (found := placement.members([aggregate]))
        if not found:
            raise errors.PciCareError(
                f"Aggregate {aggregate} has no members in placement. Check the UUID, "
                "or run `nova-manage placement sync_aggregates`."
            )
    pool = lookup.provider(placement, request.name)
    inventories = placement.inventories(pool.uuid) if pool else {}
    if set(inventories) - {DISK_GB}:
        raise errors.PciCareError(
            f"Provider {pool} exists, and is not a disk pool. Choose another name."
        )
    if not pool and not hosts and not request.aggregates:
        raise errors.PciCareError("A new pool needs --host or --aggregate.")
    old = inventories.get(DISK_GB, {})
    old_traits = placement.traits(pool.uuid) if pool else set()
    fixed = request.size is not None or bool(
        old and not request.measure and not pool_traits.is_measured(old_traits)
    )
    traits = [pool_traits.SHARING, *([pool_traits.FIXED_SIZE] if fixed else [])]
    outdated: tuple[str, ...] = (pool_traits.FIXED_SIZE,)
    # Its earlier hosts have its storage, unless that is what has changed.
    earlier = lookup.hosts_of(placement, pool.uuid) if pool else []
    members = members + earlier if request.new_storage else earlier + members
    size = request.size
    if request.measure or request.new_storage or not (fixed or old):
        storage = storage_of(members)
        traits.append(_storage_trait(request, old_traits, storage))
        outdated += (pool_traits.STORAGE,)
        size = size if fixed else _measured(storage, request, old)
    elif not fixed:
        with contextlib.suppress(NoMember):
            _storage_trait(request, old_traits, storage_of(members))
    if request.reserved is not None:
        # Hosts add their image cache to the new figure again.
        outdated += (pool_traits.RESERVED, pool_traits.IMAGE_CACHE)
        if pool_traits.sizes_in(pool_traits.RESERVED, old_traits):
            traits.append(f"{pool_traits.RESERVED}{request.reserved}")
    if request.max_disk is not None:
        outdated += (pool_traits.MAX_DISK,)
        traits += [f"{pool_traits.MAX_DISK}{request.max_disk}"] * bool(request.max_disk)
    if size is not None:
        # Members mark a measured pool again if it still is.
        outdated += (pool_traits.OVERFULL,)
    inventory = _inventory(request, size, old, old_traits)
    if pool and old:
        _require_room(
            pool, old, inventory, list(placement.disks_on(pool.uuid).values())
        )

    pool = pool or placement.create_provider(request.name)
    # The traits first, or a host would undo a given size.
    placement.set_traits(pool.uuid, traits, outdated)
    placement.set_disk_inventory(pool.uuid, inventory)
    for aggregate in request.aggregates:
        placement.add_to_aggregate(pool.uuid, aggregate)
    # An aggregate of the pool's own, named by its UUID, means nothing else to nova.
    for member in [pool, *hosts] if hosts else ():
        placement.add_to_aggregate(member.uuid, pool.uuid)
    return pool


def _measured(storage: Backing, request: PoolRequest, old: dict[str, Any]) -> int:
    space = storage.space()
    doubted = space.doubt and old and not request.new_storage
    return min(space.total_gb, old["total"]) if doubted else space.total_gb


def _require_room(
    pool: Provider, old: dict[str, Any], new: dict[str, Any], disks: Sequence[int]
) -> None:
    """A disk that does not fit its pool's inventory cannot move."""
    if capacity(new) < min(capacity(old), sum(disks)):
        raise errors.PciCareError(
            f"Pool {pool} would hold {capacity(new)} GB, but {sum(disks)} GB are "
            "allocated. Give a larger --size or --allocation-ratio."
        )
    if new["max_unit"] < min(old["max_unit"], max(disks, default=0)):
        raise errors.PciCareError(
            f"Pool {pool} would allow disks of {new['max_unit']} GB, but it has one of "
            f"{max(disks)} GB, which could then not move. Give a larger --size or "
            "--max-disk."
        )


def _storage_trait(request: PoolRequest, old_traits: set[str], storage: Backing) -> str:
    recorded = None if request.new_storage else pool_traits.storage_in(old_traits)
    identity = str(storage.identity(create=not recorded))
    if recorded not in (None, identity):
        raise errors.PciCareError(
            f"Pool {text.one_line(request.name)} was made for other storage than "
            f"{storage}. If its storage was replaced, give --new-storage."
        )
    return pool_traits.for_storage(identity)


def _inventory(
    request: PoolRequest, size: int | None, old: dict[str, Any], old_traits: set[str]
) -> dict[str, Any]:
    inventory = {"reserved": 0, "allocation_ratio": 1.0} | old
    if size is not None:
        inventory = sizing.with_total(inventory, old_traits, size)
    if request.max_disk is not None:
        total = inventory["total"]
        inventory["max_unit"] = min(request.max_disk or total, total)
    if request.allocation_ratio is not None:
        inventory["allocation_ratio"] = request.allocation_ratio
    if request.reserved is not None:
        inventory["reserved"] = request.reserved
    elif pool_traits.sizes_in(pool_traits.RESERVED, old_traits):
        inventory["reserved"] = sizing.reserved(inventory, old_traits)
    if inventory["reserved"] >= inventory["total"]:
        raise errors.PciCareError(
            f"A pool of {inventory['total']} GB with {inventory['reserved']} GB "
            "reserved has no room. Give a larger --size or a smaller --reserved."
        )
    return inventory
