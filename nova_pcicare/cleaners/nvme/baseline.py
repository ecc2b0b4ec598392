"""What a drive is restored to, and the form in which the ledger keeps that.

Fields are only added beside ``namespaces``, so older releases can still read it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
import contextlib
import dataclasses
from typing import Any, NamedTuple

from nova_pcicare.cleaners import base
from nova_pcicare.cleaners.nvme.lasting_state import State
from nova_pcicare.hardware.nvme import logs, pages

_VERSION = 1


@dataclasses.dataclass(frozen=True)
class Wanted:
    """A namespace as the operator had it."""

    nsid: int
    blocks: int
    format: pages.LbaFormat
    shared: bool
    attached: bool
    #: The ID and the blocks that the drive gave it when it was last created.
    remade: tuple[int, int] | None = None

    @classmethod
    def like(cls, found: pages.Namespace) -> Wanted:
        return cls(found.nsid, found.blocks, found.format, found.shared, found.attached)

    @property
    def size_bytes(self) -> int:
        return self.blocks * self.format.block_bytes

    @property
    def is_short(self) -> bool:
        return self.remade is not None and self.remade[1] < self.blocks

    def has_id_of(self, found: pages.Namespace) -> bool:
        return found.nsid == (self.remade[0] if self.remade else self.nsid)

    def is_met_by(self, found: pages.Namespace) -> bool:
        sized = (found.nsid, found.blocks) in ((self.nsid, self.blocks), self.remade)
        return sized and (found.format, found.shared) == (self.format, self.shared)


class Offers(NamedTuple):
    """The namespaces that a tenant could give a drive."""

    #: The bytes of data and of metadata in a block.
    formats: Sequence[tuple[int, int]]
    #: Both are 0 if it cannot create namespaces.
    total_bytes: int = 0
    most_namespaces: int = 0

    @classmethod
    def of(
        cls, controller: pages.Controller, namespaces: Sequence[pages.Namespace]
    ) -> Offers:
        free = controller.can_format or controller.can_create
        found = (f for n in namespaces for f in (n.offered if free else [n.format]))
        formats = sorted({(one.block_bytes, one.metadata_bytes) for one in found})
        limits = (controller.total_bytes, controller.nn) * controller.can_create
        return cls(formats, *limits)

    @classmethod
    def parse(cls, stored: Sequence[Any]) -> Offers:
        formats, *limits = stored
        return cls([(size, extra) for size, extra in formats], *limits)


@dataclasses.dataclass(frozen=True)
class Baseline:
    """Each field is None where nothing was recorded."""

    namespaces: Sequence[Wanted] | None = None
    #: For each namespace, the other controllers that have it.
    attachments: Sequence[Sequence[int]] | None = None
    #: No namespace was zoned or write-protected, so one that is now is a tenant's.
    ordinary: bool | None = None
    state: State | None = None
    #: The counters with which the drive went to its tenant.
    health: logs.Health | None = None
    #: For a migration, since a drive cannot be asked while its guest runs.
    offers: Offers | None = None

    @classmethod
    def parse(cls, stored: base.Json | None) -> Baseline:
        if stored is None:
            return cls()
        with _readable():
            if stored["version"] != _VERSION:
                raise ValueError(stored["version"])
            remade = stored.get("remade", {})
            state, health = stored.get("state"), stored.get("health")
            return cls(
                namespaces=[
                    _wanted(entry, remade.get(str(entry["nsid"])))
                    for entry in stored["namespaces"]
                ],
                attachments=stored.get("attachments"),
                ordinary=stored.get("ordinary"),
                state=State.parse(state) if state else None,
                health=logs.Health(**health) if health else None,
                offers=Offers.parse(stored["offers"]) if "offers" in stored else None,
            )

    def stored(self) -> base.Json:
        wanted = self.namespaces or ()
        optional = {
            "remade": {str(one.nsid): list(one.remade) for one in wanted if one.remade},
            "attachments": self.attachments,
            "ordinary": self.ordinary,
            "state": self.state.stored() if self.state else None,
            "health": dataclasses.asdict(self.health) if self.health else None,
            "offers": self.offers and [[*map(list, self.offers[0])], *self.offers[1:]],
        }
        return {
            "version": _VERSION,
            "namespaces": [_entry(one) for one in wanted],
            **{key: one for key, one in optional.items() if one not in (None, {})},
        }


def describe(namespaces: Sequence[pages.Namespace]) -> base.Json:
    return Baseline([Wanted.like(found) for found in namespaces]).stored()


def cannot_restore(reason: str) -> base.DeviceUnfit:
    return base.DeviceUnfit(
        f"The recorded layout cannot be restored: {reason}. Set the drive up by "
        "hand, then run 'nova-pcicare device relearn'."
    )


@contextlib.contextmanager
def _readable() -> Iterator[None]:
    try:
        yield
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise cannot_restore("this release cannot read it") from error


def _wanted(entry: base.Json, remade: Sequence[int] | None) -> Wanted:
    fields = {**entry, "format": pages.LbaFormat(**entry["format"])}
    return Wanted(**fields, remade=(remade[0], remade[1]) if remade else None)


def _entry(wanted: Wanted) -> dict[str, Any]:
    entry = dataclasses.asdict(wanted)
    del entry["remade"]
    return entry
