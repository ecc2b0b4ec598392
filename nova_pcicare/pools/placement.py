"""The placement requests that pools need."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
import contextlib
import threading
from typing import Any
from urllib import parse

from nova_pcicare.boundary import placement
from nova_pcicare.boundary.placement import PlacementError, Provider
from nova_pcicare.pools import pool_traits
from nova_pcicare.pools.consumers import DISK_GB, Consumer

_AGGREGATES_IN_A_URL = 100
#: Consumers in one request. A longer transaction would keep losing to boots.
BATCH = 50

Change = Callable[[Consumer], Consumer]


def capacity(inventory: Mapping[str, Any]) -> int:
    usable = inventory["total"] - inventory["reserved"]
    return int(usable * inventory["allocation_ratio"])


class Placement(placement.Placement):
    def __init__(self, client: Any) -> None:
        super().__init__(client)
        #: Nova fails a confirm or a revert if ``rewrite`` changes its consumer.
        self.rewriting = threading.RLock()

    def members(self, aggregates: Iterable[str], **query: str) -> list[Provider]:
        uuids, found = sorted(aggregates), set()
        for start in range(0, len(uuids), _AGGREGATES_IN_A_URL):
            some = ",".join(uuids[start : start + _AGGREGATES_IN_A_URL])
            found.update(self.providers(member_of=f"in:{some}", **query))
        return sorted(found, key=lambda provider: provider.name)

    def sharing(self, aggregates: Iterable[str]) -> list[Provider]:
        return self.members(aggregates, required=pool_traits.SHARING)

    def create_provider(self, name: str) -> Provider:
        created = self.send("post", "/resource_providers", {"name": name})
        return Provider(created["uuid"], name)

    def delete_provider(self, provider: str) -> None:
        self.send("delete", f"/resource_providers/{provider}")

    def traits_in_use(self, prefix: str) -> list[str]:
        query = parse.urlencode({"name": f"startswith:{prefix}", "associated": "true"})
        return list(self.send("get", f"/traits?{query}")["traits"])

    def having(self, trait: str) -> list[Provider]:
        """Placement refuses a query for a trait that it does not know."""
        in_use = trait in self.traits_in_use(trait)
        return self.providers(required=trait) if in_use else []

    def delete_traits(self, traits: Iterable[str]) -> None:
        """Take traits out of placement's list, unless a provider still has them."""
        for trait in traits:
            with contextlib.suppress(PlacementError):
                self.send("delete", f"/traits/{trait}")

    def aggregates(self, provider: str) -> set[str]:
        return set(self.part(provider, "aggregates"))

    def traits(self, provider: str) -> set[str]:
        return set(self.part(provider, "traits"))

    def inventories(self, provider: str) -> dict[str, Any]:
        return dict(self.part(provider, "inventories"))

    def disk_inventory(self, provider: str) -> dict[str, Any] | None:
        return self.inventories(provider).get(DISK_GB)

    def disk_used(self, provider: str) -> int:
        return int(self.part(provider, "usages").get(DISK_GB, 0))

    def disks_on(self, provider: str) -> dict[str, int]:
        """Every consumer of a provider, with the DISK_GB that it holds there."""
        return {
            uuid: part["resources"].get(DISK_GB, 0)
            for uuid, part in self.part(provider, "allocations").items()
        }

    def consumer(self, uuid: str) -> Consumer:
        return Consumer.parse(uuid, self.send("get", f"/allocations/{uuid}"))

    def write(self, *consumers: Consumer) -> None:
        """Write all or none, unless one has changed since it was read."""
        self.send("post", "/allocations", {c.uuid: c.body() for c in consumers})

    def rewrite(self, consumers: Iterable[Consumer], change: Change) -> None:
        """Move disks between providers, with no moment unallocated."""
        waiting = [consumer for consumer in consumers if change(consumer) != consumer]
        for start in range(0, len(waiting), BATCH):
            with self.rewriting:
                self._rewrite(waiting[start : start + BATCH], change)

    @placement.retry_conflicts
    def _rewrite(self, batch: list[Consumer], change: Change) -> None:
        changed = [change(old) for old in batch if change(old) != old]
        try:
            if changed:
                self.write(*changed)
        except placement.Conflict:
            batch[:] = [self.consumer(old.uuid) for old in changed]
            raise

    def set_disk_inventory(
        self, provider: str, inventory: Mapping[str, Any] | None
    ) -> None:
        self.change_disk_inventory(provider, lambda old: inventory)

    def change_disk_inventory(
        self, provider: str, new: Callable[[dict[str, Any]], Mapping[str, Any] | None]
    ) -> None:
        """What ``new`` reads of this provider is still true when it is written."""

        def change(found: dict[str, Any]) -> dict[str, Any]:
            others = {name: found[name] for name in found if name != DISK_GB}
            inventory = new(found.get(DISK_GB, {}))
            return others | ({DISK_GB: inventory} if inventory else {})

        self.change(provider, "inventories", change)

    def add_to_aggregate(self, provider: str, aggregate: str) -> None:
        self.change(provider, "aggregates", lambda found: _with(found, [aggregate]))

    def remove_from_aggregates(self, provider: str, aggregates: set[str]) -> None:
        def change(found: list[str]) -> list[str]:
            return [aggregate for aggregate in found if aggregate not in aggregates]

        self.change(provider, "aggregates", change)

    def set_traits(
        self, provider: str, traits: Iterable[str], replacing: tuple[str, ...] = ()
    ) -> None:
        """Add traits, in place of those that have a prefix in ``replacing``."""
        traits = list(traits)
        for trait in traits:
            if trait.startswith("CUSTOM_"):
                self.send("put", f"/traits/{trait}", None)

        def change(found: list[str]) -> list[str]:
            kept = [t for t in found if t in traits or not t.startswith(replacing)]
            return _with(kept, traits)

        self.change(provider, "traits", change)


def _with(found: list[str], added: list[str]) -> list[str]:
    return found + [item for item in added if item not in found]
