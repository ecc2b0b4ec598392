"""Which pool a host should be on, and whether its disks fit there."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from nova_pcicare import errors
from nova_pcicare.boundary.placement import Provider
from nova_pcicare.pools.placement import capacity

AUTO = "auto"
NONE = "none"


class Unsuitable(errors.PciCareError):
    """The host cannot do as it is told, and stays as it was."""


def normalised(setting: str | None) -> str:
    given = (setting or "").strip() or AUTO
    return given.lower() if given.lower() in (AUTO, NONE) else given


def called(wanted: str, pools: Sequence[Provider]) -> list[Provider]:
    """By name or UUID, or failing that by name in any letter case."""
    as_uuid = wanted.lower().replace("-", "")
    exact = [p for p in pools if p.name == wanted or p.uuid.replace("-", "") == as_uuid]
    return exact or [p for p in pools if p.name.casefold() == wanted.casefold()]


def choose(setting: str, pools: Sequence[Provider]) -> Provider | None:
    matching = pools if setting == AUTO else called(setting, pools)
    if len(matching) > 1:
        raise Unsuitable(
            f"It shares {len(matching)} pools: {', '.join(map(str, matching))}. Name "
            "one in [pcicare] shared_disk_provider."
        )
    return matching[0] if matching else None


def misfit(
    pool: Provider, inventory: Mapping[str, Any], used: int, sizes: Collection[int]
) -> str | None:
    """Why placement would refuse these disks, if it would."""
    free = max(capacity(inventory) - used, 0)
    if sum(sizes) > free:
        return (
            f"Pool {pool} is too small: the host's disks need {sum(sizes)} GB, and "
            f"{free} GB are free. Raise the pool's size or allocation ratio."
        )
    for size in sizes:
        allowed = inventory["min_unit"] <= size <= inventory["max_unit"]
        if not allowed or size % inventory["step_size"]:
            return (
                f"Pool {pool} does not allow a disk of {size} GB. Change min_unit, "
                "max_unit or step_size in its inventory."
            )
    return None
