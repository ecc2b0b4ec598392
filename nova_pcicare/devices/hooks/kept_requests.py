"""Shares out the drives that a server keeps among its new flavor's PCI requests."""

from __future__ import annotations

from collections.abc import Mapping, Sequence, Set
from typing import Any, NamedTuple

from nova_pcicare.devices import matching, traits
from nova_pcicare.devices.hooks.allocated_devices import (
    from_flavor,
    resource_class_of,
    traits_of,
)

_A_NEW_DEVICE = ""


class Kept(NamedTuple):
    resource_class: str
    traits: Set[str]


def can_be_copied(kept: Mapping[str, Kept]) -> bool:
    return all(traits.COPYABLE in one.traits for one in kept.values())


def shares(
    requests: Sequence[Any], kept: Mapping[str, Kept]
) -> list[tuple[Any, list[str]]] | None:
    """Pair each request with the drives that it takes. None if one finds no place."""

    def fits(request: Any, name: str) -> bool:
        return name == _A_NEW_DEVICE or (
            kept[name].resource_class == resource_class_of(request)
            and traits_of(request) <= kept[name].traits
        )

    slots = [each for each in requests if from_flavor(each) for _ in range(each.count)]
    units = [*sorted(kept), *[_A_NEW_DEVICE] * (len(slots) - len(kept))]
    if (found := matching.match(slots, units, fits)) is None:
        return None
    return [
        (request, [name for at, name in zip(slots, found) if at is request and name])
        for request in requests
    ]


def rest(shared: Sequence[tuple[Any, Sequence[str]]]) -> list[Any]:
    """Return the requests for what is still to be found."""
    counts = [(request, request.count - len(taken)) for request, taken in shared]
    return [with_count(request, count) for request, count in counts if count]


def with_count(request: Any, count: int) -> Any:
    copy = request.obj_clone()
    copy.count = count
    return copy
