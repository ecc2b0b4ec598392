"""The state of a pool and its members, and anything amiss."""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterator, Sequence
import contextlib
import dataclasses
from typing import Any

from nova_pcicare.boundary.placement import Provider
from nova_pcicare.pools import choice, lookup, pool_traits, problems
from nova_pcicare.pools.backing import Backing, NoMember, StorageError
from nova_pcicare.pools.consumers import DISK_GB
from nova_pcicare.pools.placement import Placement, capacity

_EXAMPLES = 3


@dataclasses.dataclass
class _Member:
    provider: Provider
    traits: set[str]
    has_own_disk: bool
    #: Each consumer, with what it holds of the host's own DISK_GB.
    disks: dict[str, int]

    @property
    def storage(self) -> str | None:
        return pool_traits.storage_in(self.traits)


class PoolReport:
    def __init__(
        self,
        placement: Placement,
        pool: Provider,
        storage_of: Callable[[Sequence[Provider]], Backing],
    ) -> None:
        self._placement = placement
        self._pool = pool
        self._storage_of = storage_of
        self._inventory = placement.inventories(pool.uuid)[DISK_GB]
        self._disks = placement.disks_on(pool.uuid)
        self._allocated = sum(self._disks.values())
        self._sharing = placement.members(placement.aggregates(pool.uuid))
        self._members = list(self._find_members())
        self._joined = [
            member
            for member in self._members
            if pool_traits.pool_in(member.traits) == pool.uuid
            and not member.has_own_disk
        ]
        self._traits = placement.traits(pool.uuid)
        self._recorded = pool_traits.storage_in(self._traits)
        # A pool that was not measured is on the storage that most hosts report.
        votes = collections.Counter(m.storage for m in self._joined if m.storage)
        self._identity = self._recorded or max(votes, key=votes.__getitem__, default="")
        self._outsiders = self._find_outsiders()

    def report(self) -> dict[str, Any]:
        found = list(self._problems())
        space = None
        try:
            if storage := self._storage():
                space, total = storage.space(), self._inventory["total"]
                found += problems.wrong_size(
                    self._pool, total, self._traits, storage, space
                )
                found += problems.contention(self._placement, self._pool, storage)
        except StorageError as error:
            found.append(str(error))
        return {
            "name": self._pool.name,
            "uuid": self._pool.uuid,
            "hosts": [member.provider.name for member in self._joined],
            "hosts_not_joined": [
                member.provider.name
                for member in self._members
                if member not in self._joined
            ]
            + [host.name for host in self._outsiders],
            "measured": pool_traits.is_measured(self._traits),
            "total_gb": self._inventory["total"],
            "reserved_gb": self._inventory["reserved"],
            "allocation_ratio": self._inventory["allocation_ratio"],
            "max_disk_gb": min(self._inventory["max_unit"], self._inventory["total"]),
            "capacity_gb": capacity(self._inventory),
            "allocated_gb": self._allocated,
            "storage_total_gb": space and space.total_gb,
            "storage_used_gb": space and space.used_gb,
            "problems": list(dict.fromkeys(found)),
        }

    def _find_members(self) -> Iterator[_Member]:
        placement = self._placement
        for found in lookup.hosts_of(placement, self._pool.uuid):
            inventories = placement.inventories(found.uuid)
            if "MEMORY_MB" in inventories:
                traits = placement.traits(found.uuid)
                disks = placement.disks_on(found.uuid)
                yield _Member(found, traits, DISK_GB in inventories, disks)

    def _find_outsiders(self) -> list[Provider]:
        """Hosts that have found the pool's storage, and do not share the pool."""
        if not self._identity:
            return []
        known = {self._pool, *(member.provider for member in self._members)}
        return [
            found
            for found in self._placement.having(pool_traits.for_storage(self._identity))
            if found not in known and lookup.is_host(self._placement, found)
        ]

    def _storage(self) -> Backing | None:
        """Only a host on the pool's storage can describe it."""
        sound = sorted(self._members, key=lambda m: pool_traits.UNMOUNTED in m.traits)
        with contextlib.suppress(NoMember):
            storage = self._storage_of([member.provider for member in sound])
            if storage.identity() == self._identity:
                return storage
        return None

    def _problems(self) -> Iterator[str]:
        if not self._members:
            yield "No host is in its aggregates. Add some with `pool create --host`."
        if pool_traits.OVERFULL in self._traits:
            yield problems.overfull(self._pool)
        if self._allocated > capacity(self._inventory):
            yield "More is allocated than it holds. Raise its size or allocation ratio."
        for member in self._members:
            if member.provider not in self._sharing:
                yield (
                    f"{member.provider} was removed, and has yet to leave. It should "
                    "in its next periodic task. If not, see its log."
                )
            elif member.has_own_disk:
                yield (
                    f"{member.provider} still counts the storage as its own. "
                    f"{self._why_not_joined(member)}"
                )
            elif pool_traits.UNMOUNTED in member.traits:
                yield (
                    f"{member.provider} has lost the pool's storage, and takes no "
                    "server. Check its mount."
                )
            elif member in self._joined and member.storage != self._identity:
                whose = "the pool's" if self._recorded else "that of other members"
                yield (
                    f"The storage of {member.provider} is not {whose}. Check its "
                    "mount, or take it out with `pool remove-host`."
                )
        for host in self._outsiders:
            yield (
                f"{host} is on the pool's storage but has not joined, so the storage "
                "is counted twice. Add it with `pool create --host`."
            )
        hosted = {uuid for member in self._members for uuid in member.disks}
        if strays := sorted(set(self._disks) - hosted):
            yield (
                f"{len(strays)} of its consumers are on no member, such as "
                f"{', '.join(strays[:_EXAMPLES])}. If that lasts, look at them with "
                "`openstack resource provider allocation show`."
            )

    def _why_not_joined(self, member: _Member) -> str:
        sizes = list(filter(None, member.disks.values()))
        if reason := choice.misfit(self._pool, self._inventory, self._allocated, sizes):
            return reason
        pools = lookup.pools_shared_by(self._placement, member.provider.uuid)
        try:
            choice.choose(choice.AUTO, pools)
        except choice.Unsuitable as error:
            return str(error)
        return (
            "It should join within minutes. If not, check its compute_driver, its "
            "shared_disk_provider and its log."
        )
