"""Rewrites the allocations of one-time-use devices, which stay reserved meanwhile."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Set
import contextlib
from typing import Any

from nova_pcicare.boundary.placement import Placement, retry_conflicts
from nova_pcicare.devices.nova_host import outage, spare_unit


def move(
    placement: Placement, ours: Collection[str], wanted: Mapping[str, Collection[str]]
) -> None:
    """Give each server just those of our providers, all in one write."""
    body, gained = {}, []
    with outage.of_placement(), contextlib.ExitStack() as afterwards:
        for server, providers in wanted.items():
            held = _read(placement, server)
            before = held["allocations"]
            if not before:
                continue
            after = _without(before, set(ours).difference(providers))
            for uuid in set(providers) - before.keys():
                (resource_class,) = placement.part(uuid, "inventories")
                after[uuid] = {"resources": {resource_class: 1}}
                gained.append(uuid)
            if after.keys() != before.keys():
                body[server] = held | {"allocations": after}
        for uuid in gained:
            afterwards.callback(spare_unit.remove, placement, uuid)
            spare_unit.add(placement, uuid)
        if body:
            placement.send("post", "/allocations", body)


@retry_conflicts
def give_up(placement: Placement, consumer: str, providers: Set[str]) -> None:
    held = _read(placement, consumer)
    rest = held | {"allocations": _without(held["allocations"], providers)}
    placement.send("post", "/allocations", {consumer: rest})


@retry_conflicts
def hand_on(placement: Placement, giver: str, taker: str, providers: Set[str]) -> None:
    """Pass on what the giver has of these providers, in one write."""
    given = _read(placement, giver) if providers else {"allocations": {}}
    passed = {u: held for u, held in given["allocations"].items() if u in providers}
    if passed and (taken := _read(placement, taker))["allocations"]:
        given["allocations"] = _without(given["allocations"], providers)
        taken["allocations"] |= passed
        placement.send("post", "/allocations", {giver: given, taker: taken})


def _read(placement: Placement, consumer: str) -> Any:
    return placement.send("get", f"/allocations/{consumer}")


def _without(allocations: Mapping[str, Any], providers: Set[str]) -> dict[str, Any]:
    return {uuid: allocations[uuid] for uuid in allocations.keys() - providers}
