"""What a server or a migration holds in placement, seen as a matter of disk."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
import dataclasses
from typing import Any

DISK_GB = "DISK_GB"
MEMORY_MB = "MEMORY_MB"
OF_A_HOST = frozenset({"VCPU", "PCPU", MEMORY_MB})


@dataclasses.dataclass(frozen=True)
class Consumer:
    uuid: str
    #: Amounts by provider and resource class.
    held: Mapping[str, Mapping[str, int]]
    project_id: str | None = None
    user_id: str | None = None
    generation: int | None = None

    @classmethod
    def parse(cls, uuid: str, body: Mapping[str, Any]) -> Consumer:
        return cls(
            uuid,
            {at: dict(part["resources"]) for at, part in body["allocations"].items()},
            body.get("project_id"),
            body.get("user_id"),
            body.get("consumer_generation"),
        )

    def body(self) -> dict[str, Any]:
        return {
            "allocations": {at: {"resources": part} for at, part in self.held.items()},
            "project_id": self.project_id,
            "user_id": self.user_id,
            "consumer_generation": self.generation,
        }

    @property
    def disks(self) -> dict[str, int]:
        return {at: part[DISK_GB] for at, part in self.held.items() if DISK_GB in part}

    @property
    def hosts(self) -> set[str]:
        """There are two from an evacuation until its source returns."""
        return {at for at, part in self.held.items() if OF_A_HOST & set(part)}

    @property
    def pools(self) -> set[str]:
        return {at for at, part in self.held.items() if set(part) == {DISK_GB}}

    def without_disk_on(self, providers: Iterable[str]) -> Consumer:
        held = {at: dict(part) for at, part in self.held.items()}
        for provider in providers:
            held.get(provider, {}).pop(DISK_GB, None)
        return dataclasses.replace(
            self, held={at: part for at, part in held.items() if part}
        )

    def with_disk_on(self, provider: str, size: int) -> Consumer:
        if not size:
            return self
        part = {**self.held.get(provider, {}), DISK_GB: size}
        return dataclasses.replace(self, held={**self.held, provider: part})

    def with_only_disk_on(self, provider: str, size: int) -> Consumer:
        return self.without_disk_on(self.disks).with_disk_on(provider, size)
