"""The providers of this host's devices, through nova's client and its cache.

Writing through the cache keeps it true, so nova neither undoes a write nor has
to read it back. All that touches the cache needs the resource tracker's lock.
"""

from collections.abc import Iterable
from typing import Any

from nova_pcicare import traits
from nova_pcicare.compute import outage
from nova_pcicare.devices.host import Offer, Provider, Unreachable

_MICROVERSION = "1.28"


def name_for(node: str, address: str) -> str:
    return f"{node}_{address.upper()}"


def reserving(inventory: dict[str, Any], reserved: bool) -> dict[str, Any]:
    return {
        resource_class: fields | {"reserved": fields["total"] if reserved else 0}
        for resource_class, fields in inventory.items()
    }


class Providers:
    def __init__(self, client: Any, context: Any) -> None:
        self._client = client
        self._context = context
        self._deleted: set[str] = set()

    @property
    def _cache(self) -> Any:
        return self._client._provider_tree

    def uuids_by_name(self, root_uuid: str) -> dict[str, str]:
        while self._deleted:
            self._client.invalidate_resource_provider(self._deleted.pop())
        if not self._cache.exists(root_uuid):
            return {}
        uuids = self._cache.get_provider_uuids(root_uuid)
        return {self._cache.data(uuid).name: uuid for uuid in uuids}

    def cached(self, uuid: str) -> Provider | None:
        data = self._cache.data(uuid)
        if not data.inventory:
            return None
        reserved = any(fields.get("reserved") for fields in data.inventory.values())
        return Provider(uuid, data.generation, reserved, frozenset(data.traits))

    def refresh(self, uuid: str) -> Provider | None:
        # Nova's own refresh takes a 503 for "no change".
        found_traits = self._get(uuid, "traits")
        found = self._get(uuid, "inventories")
        generation = found["resource_provider_generation"]
        if found_traits["resource_provider_generation"] != generation:
            raise Unreachable("its provider to stop changing")
        with outage.waiting_on("nova's provider cache"):
            self._cache.update_inventory(uuid, found["inventories"], generation)
            self._cache.update_traits(uuid, found_traits["traits"], generation)
            return self.cached(uuid)

    def refresh_changed(self, root_uuid: str, names: Iterable[str]) -> None:
        """Bring these providers up to date, in one request if none has changed."""
        cached = self.uuids_by_name(root_uuid)
        with outage.waiting_on("placement"):
            listed = self._client.get_providers_in_tree(self._context, root_uuid)
        generations = {found["uuid"]: found["generation"] for found in listed}
        for uuid in filter(None, map(cached.get, names)):
            if uuid not in generations:
                self._client.invalidate_resource_provider(uuid)
            elif generations[uuid] != self._cache.data(uuid).generation:
                self.refresh(uuid)

    def publish(self, uuid: str, offer: Offer) -> Provider:
        client, context = self._client, self._context
        with outage.waiting_on("placement"):
            data = self._cache.data(uuid)
            inventory = reserving(data.inventory, offer.reserved)
            if offer.reserved:
                client.set_inventory_for_provider(context, uuid, inventory)
            wanted = (data.traits - traits.OURS) | offer.traits
            client.set_traits_for_provider(context, uuid, wanted)
            if not offer.reserved:
                client.set_inventory_for_provider(context, uuid, inventory)
        provider = self.cached(uuid)
        # Nova's client swallows a refused connection when it sets traits.
        if provider is None or provider.traits != wanted:
            raise Unreachable("placement to accept its traits")
        return provider

    def consumers(self, uuid: str) -> list[str]:
        return sorted(self._get(uuid, "allocations")["allocations"])

    def _get(self, uuid: str, part: str) -> Any:
        with outage.waiting_on("placement"):
            response = self._client.get(
                f"/resource_providers/{uuid}/{part}", version=_MICROVERSION
            )
            if response.status_code == 200:
                return response.json()
        if response.status_code == 404:
            self._deleted.add(uuid)
            raise Unreachable("its provider to be created again")
        raise Unreachable(f"placement to answer (HTTP {response.status_code})")
