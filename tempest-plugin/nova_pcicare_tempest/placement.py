"""What placement shows an administrator of drives and disk pools."""

from __future__ import annotations

import json
from typing import Any

MICROVERSION = "1.18"
ONE_TIME_USE = {"HW_PCI_ONE_TIME_USE", "CUSTOM_PCICARE_ONE_TIME_USE"}
MANAGED = "CUSTOM_PCICARE_MANAGED"
STORAGE = "CUSTOM_PCICARE_STORAGE"


class Placement:
    def __init__(self, admin: Any) -> None:
        self._allocations = admin.placement_client
        self._providers = admin.resource_providers_client

    def allocations(self, server: str) -> dict[str, dict[str, int]]:
        found = self._allocations.list_allocations(server)["allocations"]
        return {provider: each["resources"] for provider, each in found.items()}

    def traits(self, provider: str) -> set[str]:
        return set(self._providers.list_resource_provider_traits(provider)["traits"])

    def inventories(self, provider: str) -> dict[str, dict[str, int]]:
        found = self._providers.list_resource_provider_inventories(provider)
        return dict(found["inventories"])

    def drives_of(self, server: str) -> set[str]:
        providers = self.allocations(server)
        return {each for each in providers if ONE_TIME_USE & self.traits(each)}

    def is_reserved(self, drive: str) -> bool:
        return any(each["reserved"] for each in self.inventories(drive).values())

    def holders(self, drive: str) -> set[str]:
        """Return the servers and migrations that have an allocation of it."""
        _, body = self._providers.get(f"/resource_providers/{drive}/allocations")
        return set(json.loads(body)["allocations"])

    def has_returned(self, drive: str, last_holders: set[str]) -> bool:
        """On a busy cloud, it may have been sold again before we look."""
        if holders := self.holders(drive):
            return holders.isdisjoint(last_holders)
        return not self.is_reserved(drive)

    def disk_pools(self) -> list[str]:
        sharing = self._list(required="MISC_SHARES_VIA_AGGREGATE")
        return [each for each in sharing if "DISK_GB" in self.inventories(each)]

    def hosts_of(self, pool: str) -> dict[str, str]:
        """Return the names of its compute nodes, by UUID."""
        found = self._providers.list_resource_provider_aggregates(pool)["aggregates"]
        members = self._list(member_of=f"in:{','.join(found)}") if found else {}
        return {
            uuid: name
            for uuid, name in members.items()
            if "COMPUTE_NODE" in self.traits(uuid)
        }

    def _list(self, **filters: str) -> dict[str, str]:
        found = self._providers.list_resource_providers(**filters)
        return {each["uuid"]: each["name"] for each in found["resource_providers"]}
