"""Whether one drive can take another's namespaces, and giving it those."""

from __future__ import annotations

from collections.abc import Sequence
import contextlib
import dataclasses
from typing import Any, NamedTuple

from nova_pcicare.cleaners import base
from nova_pcicare.cleaners.nvme import allocation, layout
from nova_pcicare.cleaners.nvme.baseline import Baseline, Offers, Wanted
from nova_pcicare.cleaners.nvme.drive import Drive
from nova_pcicare.hardware.nvme import pages, port

_UNTIL_STOPPED = (
    "which the guest may be using. Stop the server first, so that its drive can be read"
)


class Part(NamedTuple):
    """A namespace as its guest sees it. Each model numbers its formats differently."""

    nsid: int
    blocks: int
    block_bytes: int
    metadata_bytes: int
    extended: bool
    protection: int

    @classmethod
    def like(cls, found: pages.Namespace | Wanted) -> Part:
        return cls(found.nsid, found.blocks, *dataclasses.astuple(found.format)[1:])

    @property
    def sizes(self) -> tuple[int, int]:
        return self.block_bytes, self.metadata_bytes

    @property
    def media_bytes(self) -> int:
        return self.blocks * sum(self.sizes)


class Shape(NamedTuple):
    """It travels between hosts as JSON, so fields keep their places."""

    parts: Sequence[Part] = ()
    detached: Sequence[int] = ()
    #: What else the drive could be made into, where that matters and is known.
    offers: Offers | None = None

    @classmethod
    def of(
        cls, found: Sequence[pages.Namespace | Wanted], offers: Offers | None = None
    ) -> Shape:
        detached = [one.nsid for one in found if not one.attached]
        return cls([Part.like(one) for one in found], detached, offers)

    @classmethod
    def recorded(cls, baseline: base.Json | None) -> Shape:
        """As its last clean left it."""
        found = Baseline.parse(baseline)
        return cls.of(found.namespaces or (), found.offers)

    @classmethod
    def parse(cls, sent: Sequence[Any]) -> Shape:
        parts, detached, offers = sent
        return cls([Part(*p) for p in parts], detached, offers and Offers.parse(offers))

    @property
    def media_bytes(self) -> int:
        return sum(part.media_bytes for part in self.parts)


def objection(source: Shape, target: Shape) -> str | None:
    """Say what the target lacks. A running guest may have used all that it offers."""
    offers = target.offers or Offers(tuple(part.sizes for part in target.parts))
    if source.parts != target.parts and (why := _against_parts(source, target, offers)):
        return why
    if not (source.offers and target.offers):
        return None
    for sizes in source.offers.formats:
        if sizes not in offers.formats:
            return f"lacks the format of {_named(sizes)}, {_UNTIL_STOPPED}"
    if source.offers.total_bytes > offers.total_bytes:
        size = source.offers.total_bytes
        return f"cannot create namespaces of {size} bytes in all, {_UNTIL_STOPPED}"
    if source.offers.most_namespaces > offers.most_namespaces:
        count = source.offers.most_namespaces
        return f"cannot create {count} namespaces, {_UNTIL_STOPPED}"
    return None


def _against_parts(source: Shape, target: Shape, offers: Offers) -> str | None:
    for part in source.parts:
        if part.sizes not in offers.formats:
            return f"lacks the format of {_named(part.sizes)}"
    if not source.parts:
        return None
    if offers.total_bytes:
        if source.media_bytes > offers.total_bytes:
            return f"has {offers.total_bytes} bytes, of {source.media_bytes} needed"
        if source.parts[-1].nsid > offers.most_namespaces:
            return f"cannot have namespace {source.parts[-1].nsid}"
        return None
    ours, theirs = (_outline(shape) for shape in (source, target))
    # Only a format shows how many blocks with metadata a namespace has room for.
    unsure = any(part.metadata_bytes for part in (*source.parts, *target.parts))
    if ours.keys() != theirs.keys() or not (ours == theirs or unsure):
        return f"has the namespaces {theirs} in bytes, and cannot create {ours}"
    return None


def _outline(shape: Shape) -> dict[int, int]:
    return {part.nsid: part.media_bytes for part in shape.parts}


def _named(sizes: Sequence[int]) -> str:
    return f"{sizes[0]}-byte blocks" + f" with {sizes[1]} of metadata" * bool(sizes[1])


def impose(drive: Drive, parts: Sequence[Part]) -> None:
    """Give an empty drive exactly these namespaces, all attached."""

    def found() -> list[Part]:
        return [Part.like(namespace) for namespace in drive.namespaces()]

    layout.attach_all(drive)
    can_create, offered = drive.controller().can_create, allocation.offered(drive)
    formats = [_format_for(part, offered) for part in parts]
    if [part.nsid for part in found()] == [part.nsid for part in parts]:
        with contextlib.suppress(*((port.CommandFailed,) if can_create else ())):
            layout.reformat(drive, formats)
    if can_create and found() != parts:
        _create(drive, parts, formats)
    if found() != parts:
        raise base.CleanFailed(
            "The drive would not take the source's namespaces exactly. Choose a host "
            "with the same model of drive."
        )


def _format_for(part: Part, offered: Sequence[pages.LbaFormat]) -> pages.LbaFormat:
    alike = (f for f in offered if (f.block_bytes, f.metadata_bytes) == part.sizes)
    chosen = next(alike)
    return dataclasses.replace(
        chosen, extended=part.extended, protection=part.protection
    )


def _create(
    drive: Drive, parts: Sequence[Part], formats: Sequence[pages.LbaFormat]
) -> None:
    """A drive gives out its lowest free ID, so stand-ins hold those to be skipped."""
    allocation.delete(drive, drive.namespaces())
    wanted = {part.nsid: (part, chosen) for part, chosen in zip(parts, formats)}
    for nsid in range(1, max(wanted, default=0) + 1):
        part, chosen = wanted.get(nsid, (None, formats[0]))
        allocation.create(drive, [part.blocks if part else 1], chosen, shared=False)
    allocation.delete(drive, [n for n in drive.namespaces() if n.nsid not in wanted])
