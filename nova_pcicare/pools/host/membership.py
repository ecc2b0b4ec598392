"""Joins and leaves a pool. Placement holds all the state, so any step resumes.

| The host's provider has        | The host is        |
|--------------------------------|--------------------|
| DISK_GB                        | local              |
| DISK_GB and a pool's trait     | joining or leaving |
| a pool's trait and no DISK_GB  | pooled             |
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
import contextlib
from typing import Any

from oslo_log import log as logging

from nova_pcicare import text
from nova_pcicare.boundary import tracker
from nova_pcicare.boundary.placement import Conflict, Provider, Refused, retry_conflicts
from nova_pcicare.pools import choice, pool_traits
from nova_pcicare.pools.backing import Backing
from nova_pcicare.pools.ceph import Ceph
from nova_pcicare.pools.consumers import DISK_GB, Consumer
from nova_pcicare.pools.host.provider_cache import ProviderCache
from nova_pcicare.pools.placement import Change, Placement

LOG = logging.getLogger(__name__)


def pool_of(host: Any) -> str | None:
    """The pool of a pooled host, from its provider in nova's cache."""
    # No inventory at all means that nova could not read it.
    if host.inventory and DISK_GB not in host.inventory:
        return pool_traits.pool_in(host.traits)
    return None


def member_traits(pool_uuid: str, identity: str | None, backing: Backing) -> set[str]:
    traits = {pool_traits.for_pool(pool_uuid)}
    if identity:
        traits.add(pool_traits.for_storage(identity))
    if isinstance(backing, Ceph):
        traits.add(pool_traits.RBD)
    return traits


class Membership:
    """One host in one periodic task."""

    def __init__(self, placement: Placement, cache: ProviderCache, host: Any) -> None:
        self._placement = placement
        self._cache = cache
        self._host = host
        #: The pool that the host is on, joining or leaving.
        self.marked = pool_traits.pool_in(host.traits)
        #: The identity of the storage that it had when it joined.
        self.storage = pool_traits.storage_in(host.traits)
        #: Where its disks belong.
        self.home: str = pool_of(host) or host.uuid

    def wanted(self, setting: str) -> Provider | None:
        """Nova's cache would show a new pool only minutes later, so this asks."""
        if setting == choice.NONE:
            return None
        pools = self._shared_pools()
        chosen = choice.choose(setting, pools)
        left = self.marked and self.marked not in {pool.uuid for pool in pools}
        if not chosen and setting != choice.AUTO and not left:
            raise choice.Unsuitable(
                f"[pcicare] shared_disk_provider is {text.one_line(setting)}, but the "
                "host shares no pool of that name or UUID. Correct the option, or add "
                "the host with `nova-pcicare pool create`."
            )
        return chosen

    def join(
        self, pool: Provider, consumers: Sequence[Consumer], backing: Backing
    ) -> None:
        recorded = pool_traits.storage_in(self._placement.traits(pool.uuid))
        identity = backing.identity(create=not recorded)
        if recorded not in (None, identity):
            raise choice.Unsuitable(
                f"Pool {pool} was made for other storage than {backing}. Mount the "
                "pool's storage, or take the host out of the pool's aggregate."
            )

        def change(consumer: Consumer) -> Consumer:
            return self._moved(consumer, pool.uuid)

        self._require_room(pool, consumers)
        self._placement.rewrite(consumers, change)
        self._mark(member_traits(pool.uuid, identity, backing))
        self._drop_own_inventory(change)
        self.home, self.storage = pool.uuid, identity
        LOG.info("This host's disks are now counted on pool %s.", pool)

    @retry_conflicts
    def _drop_own_inventory(self, change: Change) -> None:
        try:
            with self._writing_host():
                self._placement.set_disk_inventory(self._host.uuid, None)
        except Refused as error:
            # The scheduler has gone on placing servers here.
            disks = self._placement.disks_on(self._host.uuid)
            late = [self._placement.consumer(uuid) for uuid in disks if disks[uuid]]
            self._placement.rewrite(late, change)
            raise Conflict(str(error)) from error

    def leave(
        self, consumers: Sequence[Consumer], inventory: Mapping[str, Any] | None
    ) -> None:
        own = self._host.uuid
        if self.home != own:
            with self._writing_host():
                self._placement.set_disk_inventory(own, inventory)
            self.home = own
        try:
            self._placement.rewrite(
                consumers, lambda consumer: self._moved(consumer, own)
            )
        except Refused as error:
            raise choice.Unsuitable(
                "Some of its disks stay on the pool, as its own inventory has no room "
                f"for them. Raise disk_allocation_ratio, or move servers away. {error}"
            ) from error
        self._mark(set())
        LOG.info("This host has left its pool, and counts its own disks again.")

    def publish(
        self, traits: set[str], ours: tuple[str, ...] = pool_traits.OF_A_HOST
    ) -> None:
        """Have the host carry just these of our traits. No change costs no request."""
        if traits != {trait for trait in self._host.traits if trait.startswith(ours)}:
            self._mark(traits, ours)

    def refresh(self) -> None:
        """Have nova's next update read the host and its pools again."""
        with tracker.locked():
            self._cache.expire(self._host.uuid)

    def _shared_pools(self) -> list[Provider]:
        aggregates = self._placement.aggregates(self._host.uuid)
        sharing = self._placement.sharing(aggregates)
        # Nova never drops a sharing provider from its cache.
        gone = self._cache.pools_in(aggregates) - {found.uuid for found in sharing}
        if gone or aggregates != self._host.aggregates:
            with self._writing_host():
                for uuid in gone:
                    self._cache.forget(uuid)
        return [found for found in sharing if self._has_disk(found.uuid)]

    def _has_disk(self, provider: str) -> bool:
        cached = self._cache.get(provider)
        if cached and cached.inventory:
            return DISK_GB in cached.inventory
        return self._placement.disk_inventory(provider) is not None

    def _moved(self, consumer: Consumer, target: str) -> Consumer:
        own = self._host.uuid
        if own in consumer.disks:
            sources = {own}
        elif consumer.hosts == {own}:
            sources = consumer.pools
        else:
            # In an evacuation the pool may be the other host's. Healing settles it.
            return consumer
        size = max((consumer.disks[source] for source in sources), default=0)
        return consumer.without_disk_on(sources).with_disk_on(target, size)

    def _require_room(self, pool: Provider, consumers: Sequence[Consumer]) -> None:
        inventory = self._placement.disk_inventory(pool.uuid)
        if inventory is None:
            raise choice.Unsuitable(f"Pool {pool} has no DISK_GB. Give it a size.")
        sizes = [
            self._moved(consumer, pool.uuid).disks.get(pool.uuid, 0)
            for consumer in consumers
            if pool.uuid not in consumer.disks
        ]
        used = self._placement.disk_used(pool.uuid)
        if reason := choice.misfit(pool, inventory, used, list(filter(None, sizes))):
            raise choice.Unsuitable(reason)

    def _mark(
        self, traits: set[str], ours: tuple[str, ...] = pool_traits.OF_A_HOST
    ) -> None:
        with self._writing_host():
            self._placement.set_traits(self._host.uuid, sorted(traits), ours)

    @contextlib.contextmanager
    def _writing_host(self) -> Iterator[None]:
        with tracker.locked():
            try:
                yield
            finally:
                self._cache.expire(self._host.uuid)
