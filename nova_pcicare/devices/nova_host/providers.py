"""The providers of this host's devices, in placement and in nova's cache.

Each read and write updates the cache, so nova neither undoes a write nor has to
read it back. All that touches the cache needs the resource tracker's lock.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Set
import contextlib
from typing import Any

from nova_pcicare.boundary import placement, tracker
from nova_pcicare.devices import traits
from nova_pcicare.devices.host import Unreachable
from nova_pcicare.devices.nicety import Nicety
from nova_pcicare.devices.nova_host import outage, trait_names
from nova_pcicare.devices.rules.facts import Offer, Provider


class Providers:
    def __init__(self, client: Any) -> None:
        self._client = client
        self._placement = placement.Placement(client)
        self._deleted: set[str] = set()
        #: As last read. Nova's cache can pair an old inventory with a new generation.
        self._inventories: dict[str, dict[str, Any]] = {}
        self._traits_nicety = Nicety("write traits")

    @property
    def _cache(self) -> Any:
        return tracker.cached_providers(self._client)

    def uuids_by_name(self, root_uuid: str) -> dict[str, str]:
        while self._deleted:
            tracker.forget(self._client, self._deleted.pop())
        if not self._cache.exists(root_uuid):
            return {}
        uuids = self._cache.get_provider_uuids(root_uuid)
        return {self._cache.data(uuid).name: uuid for uuid in uuids}

    def cached(self, uuid: str) -> Provider | None:
        data = self._data(uuid)
        if not data.inventory:
            return None
        reserved = any(fields.get("reserved") for fields in data.inventory.values())
        return Provider(uuid, data.generation, reserved, frozenset(data.traits))

    def refresh(self, uuid: str) -> Provider | None:
        # Nova's own refresh takes a 503 for "no change".
        with self._asking_for(uuid):
            found = self._placement.read(uuid, "traits")
            generation = found[placement.GENERATION]
            if self._inventories.get(uuid, {}).get(placement.GENERATION) != generation:
                self._inventories[uuid] = self._placement.read(uuid, "inventories")
        if self._inventories[uuid][placement.GENERATION] != generation:
            raise Unreachable("its provider in placement to stop changing")
        self._store(uuid, found | self._inventories[uuid])
        return self.cached(uuid)

    def in_tree(self, root_uuid: str) -> list[placement.Provider]:
        with outage.of_placement():
            return self._placement.providers(in_tree=root_uuid)

    def refresh_changed(self, root_uuid: str, names: Iterable[str]) -> None:
        """Bring these providers up to date, in one request if none has changed."""
        cached = self.uuids_by_name(root_uuid)
        generations = {each.uuid: each.generation for each in self.in_tree(root_uuid)}
        for uuid in filter(None, map(cached.get, names)):
            if uuid not in generations:
                tracker.forget(self._client, uuid)
            elif generations[uuid] != self._data(uuid).generation:
                self.refresh(uuid)

    def publish(self, uuid: str, offer: Offer) -> Provider:
        """A conflict is not retried: the facts have changed, so we decide again."""
        data = self._data(uuid)
        now = {"inventories": data.inventory, "traits": sorted(data.traits)}
        wanted = {
            "inventories": placement.reserving(data.inventory, offer.reserved),
            "traits": sorted((data.traits - traits.ours(data.traits)) | offer.traits),
        }
        # Reserve first, and unreserve last.
        for part in wanted if offer.reserved else reversed(wanted):
            if wanted[part] != now[part]:
                with self._asking_for(uuid):
                    self._replace(uuid, part, wanted[part])
        trait_names.delete_unused(self._client, data.traits - offer.traits)
        data = self._data(uuid)
        return Provider(uuid, data.generation, offer.reserved, frozenset(data.traits))

    def _replace(self, uuid: str, part: str, value: Any) -> None:
        try:
            body = self._placement.replace(
                uuid, part, value, self._data(uuid).generation
            )
        except placement.PlacementError as error:
            # A conflict or an outage bears on the reservation too. A refusal does not.
            if part != "traits" or error.status not in (400, 403):
                raise
            with self._traits_nicety:
                raise
        else:
            self._store(uuid, body)

    def traits_of(self, uuid: str) -> list[str]:
        with outage.of_placement():
            return list(self._placement.part(uuid, "traits"))

    def delete_traits(self, uuid: str, names: Set[str]) -> None:
        """Take traits off the only provider that has them, and out of placement."""
        with outage.of_placement():
            found = self._placement.read(uuid, "traits")
            rest = sorted(set(found["traits"]) - names)
            self._placement.replace(uuid, "traits", rest, found[placement.GENERATION])
            tracker.expire(self._client, uuid)
            for name in names:
                self._placement.send("delete", f"/traits/{name}")

    def consumers(self, provider_uuid: str) -> list[str]:
        with self._asking_for(provider_uuid):
            return sorted(self._placement.part(provider_uuid, "allocations"))

    def _data(self, uuid: str) -> Any:
        try:
            return self._cache.data(uuid)
        except ValueError:
            # Nova empties its cache after an error, and on SIGHUP.
            raise Unreachable("nova to report it to placement") from None

    def _store(self, uuid: str, body: dict[str, Any]) -> None:
        generation = body[placement.GENERATION]
        with contextlib.suppress(ValueError):
            if "inventories" in body:
                self._cache.update_inventory(uuid, body["inventories"], generation)
            if "traits" in body:
                self._cache.update_traits(uuid, body["traits"], generation)

    @contextlib.contextmanager
    def _asking_for(self, uuid: str) -> Iterator[None]:
        with outage.of_placement():
            try:
                yield
            except placement.NotFound:
                self._deleted.add(uuid)
                raise
