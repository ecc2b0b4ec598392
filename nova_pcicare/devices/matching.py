"""Shares out devices among the requests that they can serve."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

Slot = TypeVar("Slot")


def match(
    slots: Sequence[Slot], units: Sequence[str], fits: Callable[[Slot, str], bool]
) -> list[str] | None:
    """Give each slot a unit that fits and use all units, or return None.

    First come, first served would not do: a plain request could take the only
    device that a choosier one fits.
    """
    if len(slots) != len(units):
        return None
    slot_of: dict[int, int] = {}

    def place(slot: int, tried: set[int]) -> bool:
        for unit in sorted(range(len(units)), key=slot_of.__contains__):
            if unit not in tried and fits(slots[slot], units[unit]):
                tried.add(unit)
                if unit not in slot_of or place(slot_of[unit], tried):
                    slot_of[unit] = slot
                    return True
        return False

    if not all(place(slot, set()) for slot in range(len(slots))):
        return None
    return [units[unit] for unit in sorted(slot_of, key=slot_of.__getitem__)]
