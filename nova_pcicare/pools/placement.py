"""The placement requests that pools need. Nothing here is cached."""

from collections.abc import Callable, Iterable, Mapping
import contextlib
import dataclasses
from typing import Any
from urllib import parse

from keystoneauth1 import exceptions as keystone_errors

from nova_pcicare import errors, text
from nova_pcicare.pools import pool_traits
from nova_pcicare.pools.consumers import DISK_GB, Consumer
from nova_pcicare.pools.hooks import conflicts

_MICROVERSION = "1.28"
_AGGREGATES_IN_A_URL = 100
_GENERATION = "resource_provider_generation"
#: How often to read a consumer and write it again when it changed in between.
ATTEMPTS = 5


class PlacementError(errors.PciCareError):
    pass


class Raced(PlacementError):
    """Someone else changed what was being written."""


class Refused(PlacementError):
    """The write does not fit the inventory, or the inventory is in use."""


@dataclasses.dataclass(frozen=True)
class Provider:
    uuid: str
    name: str

    def __str__(self) -> str:
        return text.one_line(self.name)


def capacity(inventory: Mapping[str, Any]) -> int:
    usable = inventory["total"] - inventory["reserved"]
    return int(usable * inventory["allocation_ratio"])


class Placement:
    def __init__(self, client: Any) -> None:
        """``client`` is nova's report client, or has its get, put, post and delete."""
        self._client = client

    def providers(self, **query: str) -> list[Provider]:
        found = self._send("get", f"/resource_providers?{parse.urlencode(query)}")
        return [Provider(rp["uuid"], rp["name"]) for rp in found["resource_providers"]]

    def members(self, aggregates: Iterable[str], **query: str) -> list[Provider]:
        uuids, found = sorted(aggregates), set()
        for start in range(0, len(uuids), _AGGREGATES_IN_A_URL):
            some = ",".join(uuids[start : start + _AGGREGATES_IN_A_URL])
            found.update(self.providers(member_of=f"in:{some}", **query))
        return sorted(found, key=lambda provider: provider.name)

    def sharing(self, aggregates: Iterable[str]) -> list[Provider]:
        return self.members(aggregates, required=pool_traits.SHARING)

    def create_provider(self, name: str) -> Provider:
        created = self._send("post", "/resource_providers", {"name": name})
        return Provider(created["uuid"], name)

    def delete_provider(self, provider: str) -> None:
        self._send("delete", f"/resource_providers/{provider}")

    def traits_in_use(self, prefix: str) -> list[str]:
        query = parse.urlencode({"name": f"startswith:{prefix}", "associated": "true"})
        return list(self._send("get", f"/traits?{query}")["traits"])

    def having(self, trait: str) -> list[Provider]:
        """Placement refuses a query for a trait that it does not know."""
        in_use = trait in self.traits_in_use(trait)
        return self.providers(required=trait) if in_use else []

    def delete_traits(self, traits: Iterable[str]) -> None:
        """Take traits out of placement's list, unless a provider still has them."""
        for trait in traits:
            with contextlib.suppress(PlacementError):
                self._send("delete", f"/traits/{trait}")

    def aggregates(self, provider: str) -> set[str]:
        return set(self._part(provider, "aggregates"))

    def traits(self, provider: str) -> set[str]:
        return set(self._part(provider, "traits"))

    def inventories(self, provider: str) -> dict[str, Any]:
        return dict(self._part(provider, "inventories"))

    def disk_inventory(self, provider: str) -> dict[str, Any] | None:
        return self.inventories(provider).get(DISK_GB)

    def disk_used(self, provider: str) -> int:
        return int(self._part(provider, "usages").get(DISK_GB, 0))

    def disks_on(self, provider: str) -> dict[str, int]:
        """Every consumer of a provider, with the DISK_GB that it holds there."""
        return {
            uuid: part["resources"].get(DISK_GB, 0)
            for uuid, part in self._part(provider, "allocations").items()
        }

    def consumer(self, uuid: str) -> Consumer:
        return Consumer.parse(uuid, self._send("get", f"/allocations/{uuid}"))

    def write(self, *consumers: Consumer) -> None:
        """Write all or none, unless one has changed since it was read."""
        self._send("post", "/allocations", {c.uuid: c.body() for c in consumers})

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

        self._change(provider, "inventories", change)

    def add_to_aggregate(self, provider: str, aggregate: str) -> None:
        self._change(provider, "aggregates", lambda found: _with(found, [aggregate]))

    def remove_from_aggregates(self, provider: str, aggregates: set[str]) -> None:
        def change(found: list[str]) -> list[str]:
            return [aggregate for aggregate in found if aggregate not in aggregates]

        self._change(provider, "aggregates", change)

    def set_traits(
        self, provider: str, traits: Iterable[str], replacing: tuple[str, ...] = ()
    ) -> None:
        """Add traits, in place of those that have a prefix in ``replacing``."""
        traits = list(traits)
        for trait in traits:
            if trait.startswith("CUSTOM_"):
                self._send("put", f"/traits/{trait}", None)

        def change(found: list[str]) -> list[str]:
            kept = [t for t in found if t in traits or not t.startswith(replacing)]
            return _with(kept, traits)

        self._change(provider, "traits", change)

    def _part(self, provider: str, part: str) -> Any:
        return self._send("get", f"/resource_providers/{provider}/{part}")[part]

    def _change(self, provider: str, part: str, change: Any) -> None:
        path = f"/resource_providers/{provider}/{part}"
        for last in conflicts.attempts():
            found = self._send("get", path)
            wanted = change(found[part])
            if wanted == found[part]:
                return
            try:
                self._send("put", path, {_GENERATION: found[_GENERATION], part: wanted})
                return
            except Raced:
                if last:
                    raise

    def _send(self, verb: str, path: str, *body: Any) -> Any:
        try:
            response = getattr(self._client, verb)(path, *body, version=_MICROVERSION)
        except keystone_errors.ClientException as error:
            raise PlacementError(
                f"Placement cannot be reached: {text.one_line(error)}. Check that it "
                "is running, and the [placement] options."
            ) from error
        if response.status_code < 300:
            return response.json() if response.content else None
        try:
            error_body = response.json()["errors"][0]
        except (ValueError, LookupError, TypeError):
            error_body = {}
        kind = Raced if conflicts.lost_a_race(response) else PlacementError
        if response.status_code == 409:
            raced = error_body.get("code") == "placement.concurrent_update"
            kind = Raced if raced else Refused
        detail = " ".join(error_body.get("detail", "no reason given").split())
        raise kind(
            f"Placement answered {response.status_code} to {verb.upper()} {path}: "
            f"{text.one_line(detail).rstrip('.')}."
        )


def _with(found: list[str], added: list[str]) -> list[str]:
    return found + [item for item in added if item not in found]
