"""Compares a host's storage with its pool, in each periodic task and at each claim."""

from __future__ import annotations

from collections.abc import Callable
import dataclasses
from typing import Any

from nova_pcicare.boundary.placement import Provider
from nova_pcicare.pools import (
    backing,
    host_storage,
    lookup,
    pool_traits,
    problems,
    sizing,
)
from nova_pcicare.pools.ceph import Ceph
from nova_pcicare.pools.consumers import DISK_GB
from nova_pcicare.pools.host.membership import Membership, member_traits
from nova_pcicare.pools.host.metrics import HostState
from nova_pcicare.pools.host.provider_cache import ProviderCache
from nova_pcicare.pools.placement import Placement


@dataclasses.dataclass
class StorageMonitor:
    _conf: Any
    _placement: Placement
    _cache: ProviderCache
    _image_cache_gb: Callable[[], int]
    #: The identity of the storage that the host must have while it is pooled.
    required: str | None = None

    def __post_init__(self) -> None:
        self.storage = host_storage.from_conf(self._conf)
        # An earlier release may have left the pool over capacity.
        self._has_followed = False

    def refusal(self) -> str | None:
        """Why the host must take no server at this moment, if so."""
        if self.required and self._acting and not self._has(self.required):
            return "The host has lost the storage of its disk pool"
        return None

    def check_member(
        self, membership: Membership, pool: Provider, state: HostState
    ) -> None:
        cached = self._cache.get(pool.uuid)
        recorded = cached and pool_traits.storage_in(cached.traits)
        if not cached or not self._has(recorded or membership.storage):
            recorded = pool_traits.storage_in(self._placement.traits(pool.uuid))
        self.required = recorded or membership.storage
        try:
            space = self.storage.space()
        except backing.StorageError as error:
            state.problems.append(str(error))
            space = None
        # After the measuring, so that the size is never that of a bare mount point.
        state.has_storage = not self.required or self._has(self.required)

        traits = member_traits(pool.uuid, self.required, self.storage)
        if not state.has_storage:
            traits.add(pool_traits.UNMOUNTED)
            state.problems.append(problems.lost(pool, self.storage))
        if self._acting:
            membership.publish(traits)
        if space and state.has_storage:
            state.space = space
            state.problems += self._follow_size(membership, pool, cached, space)
            if isinstance(self.storage, Ceph):
                try:
                    found = problems.contention(self._placement, pool, self.storage)
                except backing.StorageError as error:
                    found = [str(error)]
                state.problems += found

    def check_outsider(self, membership: Membership, state: HostState) -> None:
        """A host on a directory that no pool has marked makes no request."""
        try:
            identity = self.storage.identity()
        except backing.StorageError:
            # Nova reports storage that it cannot use.
            return
        shareable = identity and not isinstance(self.storage, backing.VolumeGroup)
        pools = lookup.pools_on(self._placement, str(identity)) if shareable else []
        state.problems += [problems.not_joined(pool, self.storage) for pool in pools]
        if pools:
            # It may have been added since nova last read its aggregates.
            membership.refresh()
        if self._acting:
            # This is how `pool show` on a controller learns of the host.
            traits = {pool_traits.for_storage(str(identity))} if pools else set()
            membership.publish(traits, (pool_traits.STORAGE,))

    @property
    def _acting(self) -> bool:
        return not self._conf.pcicare.observe_only

    def _has(self, identity: str | None) -> bool:
        try:
            return self.storage.identity() == identity
        except backing.StorageError:
            return False

    def _follow_size(
        self, membership: Membership, pool: Provider, cached: Any, space: backing.Space
    ) -> list[str]:
        """While nova's cached copy of the pool is right, this makes no request."""
        image_cache = self._image_cache()
        known = inventory = cached and cached.inventory.get(DISK_GB)
        traits = cached.traits if cached else set()
        in_step = (
            known
            and self._has_followed
            and pool_traits.OVERFULL not in traits
            and known == sizing.wanted(known, traits, space)[0]
            and (not image_cache or image_cache.is_in(traits))
        )
        if not in_step:
            if self._acting:
                sizing.follow(self._placement, pool, space, image_cache)
            self._has_followed = True
            before = inventory, set(traits)
            inventory = self._placement.disk_inventory(pool.uuid)
            traits = self._placement.traits(pool.uuid)
            if (inventory, traits) != before:
                membership.refresh()
        if not inventory:
            return []
        return problems.wrong_size(
            pool, inventory["total"], traits, self.storage, space
        )

    def _image_cache(self) -> sizing.ImageCache | None:
        """LP 1878024. Nova reserves it on the inventory that a pooled host lacks."""
        wanted = self._conf.workarounds.reserve_disk_resource_for_image_cache
        if not wanted or not self.storage.holds_image_cache:
            return None
        directory = self._conf.image_cache.subdirectory_name
        return sizing.ImageCache(directory, self._image_cache_gb())
