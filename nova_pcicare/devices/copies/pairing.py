"""Gives each of a server's drives one on another host that can take its data."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from nova_pcicare import errors
from nova_pcicare.cleaners.nvme import shapes
from nova_pcicare.cleaners.nvme.shapes import Shape
from nova_pcicare.devices import matching


class NoMatch(errors.PciCareError):
    pass


class Candidate(NamedTuple):
    resource_class: str | None
    #: None if no data is to be copied from it, or none can be copied to it.
    shape: Shape | None

    @classmethod
    def parse(cls, sent: Any) -> Candidate:
        shape = sent["shape"] and Shape.parse(sent["shape"])
        return cls(sent["resource_class"], shape)


def pair(sources: Sequence[Candidate], targets: Sequence[Candidate]) -> list[int]:
    """Return each source's place among the targets, in their order where it can."""

    def objection(source: Candidate, target: Candidate) -> str | None:
        if source.resource_class != target.resource_class:
            return f"is not of the class {source.resource_class}"
        if source.shape and target.shape:
            return shapes.objection(source.shape, target.shape)
        return "is not an NVMe drive" if source.shape else None

    def fits(source: Candidate | None, place: str) -> bool:
        return source is None or not objection(source, targets[int(place)])

    slots = [*sources, *[None] * (len(targets) - len(sources))]
    if found := matching.match(slots, list(map(str, range(len(targets)))), fits):
        return list(map(int, found[: len(sources)]))
    alike = (
        objection(source, target)
        for source in sources
        for target in targets
        if source.resource_class == target.resource_class
    )
    if why := next(filter(None, alike), None):
        raise NoMatch(f"Its drive {why}.")
    raise NoMatch("It has too few free devices of the same resource class.")
