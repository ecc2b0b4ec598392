"""The state of a pool and its members, and anything amiss."""

import collections
from collections.abc import Iterator
import dataclasses
from typing import Any

from nova_pcicare.storage import checks, choice, lookup, marks
from nova_pcicare.storage.backing import Backing, Space, StorageError
from nova_pcicare.storage.consumers import DISK_GB
from nova_pcicare.storage.placement import Placement, Provider, capacity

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
        return marks.storage_in(self.traits)


class Survey:
    def __init__(
        self, placement: Placement, pool: Provider, storage: Backing | None
    ) -> None:
        self._placement = placement
        self._pool = pool
        self._storage = storage
        self._inventory = placement.inventories(pool.uuid)[DISK_GB]
        self._disks = placement.disks_on(pool.uuid)
        self._allocated = sum(self._disks.values())
        self._members = list(self._find_members())
        self._joined = [
            member
            for member in self._members
            if marks.pool_in(member.traits) == pool.uuid and not member.has_own_disk
        ]
        self._recorded = marks.storage_in(placement.traits(pool.uuid))
        # A pool that was not measured is on the storage that most hosts report.
        votes = collections.Counter(m.storage for m in self._joined if m.storage)
        self._identity = self._recorded or max(votes, key=votes.__getitem__, default="")

    def report(self) -> dict[str, Any]:
        problems = list(self._problems())
        space = None
        try:
            space = self._space()
        except StorageError as error:
            problems.append(str(error))
        if space and self._storage:
            problems += checks.oversized(
                self._pool, self._inventory, self._storage, space
            )
        return {
            "name": self._pool.name,
            "uuid": self._pool.uuid,
            "hosts": [member.provider.name for member in self._joined],
            "hosts_not_joined": [
                member.provider.name
                for member in self._members
                if member not in self._joined
            ],
            "total_gb": self._inventory["total"],
            "reserved_gb": self._inventory["reserved"],
            "allocation_ratio": self._inventory["allocation_ratio"],
            "capacity_gb": capacity(self._inventory),
            "allocated_gb": self._allocated,
            "storage_total_gb": space and space.total_gb,
            "storage_used_gb": space and space.used_gb,
            "problems": problems,
        }

    def _find_members(self) -> Iterator[_Member]:
        placement = self._placement
        for found in placement.members(placement.aggregates(self._pool.uuid)):
            inventories = placement.inventories(found.uuid)
            if "MEMORY_MB" in inventories:
                traits = placement.traits(found.uuid)
                disks = placement.disks_on(found.uuid)
                yield _Member(found, traits, DISK_GB in inventories, disks)

    def _space(self) -> Space | None:
        """Only a host on the pool's storage can tell."""
        if self._storage and self._storage.identity() == self._identity:
            return self._storage.space()
        return None

    def _problems(self) -> Iterator[str]:
        if not self._members:
            yield "No host is in its aggregates. Add some with `pool create --host`."
        if self._allocated > capacity(self._inventory):
            yield "More is allocated than it holds. Raise its size or allocation ratio."
        for member in self._members:
            if member.has_own_disk:
                yield (
                    f"{member.provider} still counts the storage as its own. "
                    f"{self._why_not_joined(member)}"
                )
            elif member in self._joined and member.storage != self._identity:
                whose = "the pool's" if self._recorded else "that of other members"
                yield (
                    f"The storage of {member.provider} is not {whose}. Check its "
                    "mount, or take it out of the pool's aggregate."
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
            "It should join within minutes, or at once on SIGHUP. If not, check its "
            "compute_driver, its shared_disk_provider and its log."
        )
