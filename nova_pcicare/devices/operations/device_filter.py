"""Picks rows of ``device list``, on a host or wherever the rows are read."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
import dataclasses
from typing import Any

from nova_pcicare.devices.rules import states
from nova_pcicare.devices.rules.naming import folded


@dataclasses.dataclass(frozen=True)
class DeviceFilter:
    """A row must match each field that is given, in any one of its values."""

    state: Sequence[str] = ()
    project: Sequence[str] = ()
    #: Parts of a model's name.
    model: Sequence[str] = ()
    firmware: Sequence[str] = ()
    #: Ranges, each with its least and its greatest value.
    size: Sequence[Sequence[int]] = ()
    wear: Sequence[Sequence[int]] = ()
    held_for: Sequence[str] = ()

    def matches(self, row: Mapping[str, Any]) -> bool:
        """A host of an earlier release sends fewer fields, which match nothing."""
        departed = row["unaccounted"] and states.DEPARTED in self.state
        tests = (
            (self.state, lambda state: departed or state == row["state"]),
            (self.project, lambda project: _same(project, row.get("project_id"))),
            (self.model, lambda part: _words(part) in _words(row.get("model"))),
            (self.firmware, lambda firmware: _same(firmware, row.get("firmware"))),
            (self.size, lambda span: _within(span, row.get("capacity_bytes"))),
            (self.wear, lambda span: _within(span, row.get("wear_percent"))),
            (self.held_for, lambda reason: _same(reason, row.get("hold"))),
        )
        return all(any(map(test, values)) for values, test in tests if values)


def _words(said: str | None) -> str:
    return " ".join((folded(said) or "").split())


def _same(typed: str, found: str | None) -> bool:
    return found is not None and _words(typed) == _words(found)


def _within(span: Sequence[int], found: int | None) -> bool:
    return found is not None and span[0] <= found <= span[1]
