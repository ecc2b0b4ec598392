"""Which pool a host should be on, and whether its disks fit there."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from nova_pcicare import errors, text
from nova_pcicare.boundary.placement import Provider
from nova_pcicare.pools.placement import capacity

AUTO = "auto"
NONE = "none"


class Unsuitable(errors.PciCareError):
    """The host cannot do as it is told, and stays as it was."""


def normalised(setting: str | None) -> str:
    given = (setting or "").strip() or AUTO
    return given.lower() if given.lower() in (AUTO, NONE) else given


def is_called(provider: Provider, wanted: str) -> bool:
    as_uuid = wanted.lower().replace("-", "")
    return provider.name == wanted or provider.uuid.replace("-", "") == as_uuid


def choose(setting: str, pools: Sequence[Provider]) -> Provider | None:
    if setting == AUTO:
        matching = list(pools)
    else:
        matching = [pool for pool in pools if is_called(pool, setting)] or [
            pool for pool in pools if pool.name.casefold() == setting.casefold()
        ]
    if len(matching) > 1:
        raise Unsuitable(
            f"It shares {len(matching)} pools: {', '.join(map(str, matching))}. Name "
            "one in [pcicare] shared_disk_provider."
        )
    return matching[0] if matching else None


def not_shared(setting: str) -> Unsuitable:
    return Unsuitable(
        f"[pcicare] shared_disk_provider is {text.one_line(setting)}, but the host "
        "shares no pool of that name or UUID. Correct the option, or add the host "
        "with `nova-pcicare pool create`."
    )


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
