"""A drive as the ledger stores it: JSON with the names of its fields.

Renaming a field of ``Drive`` or of one of its parts therefore needs a migration.
"""

from __future__ import annotations

import dataclasses
import json
from typing import Any

from nova_pcicare.cleaners.base import WriteCounters
from nova_pcicare.devices.rules.contents import (
    Contents,
    Erased,
    Exposure,
    Gap,
    Seal,
    ServerData,
    Tenant,
    Unknown,
)
from nova_pcicare.devices.rules.drive import (
    Attempt,
    Copy,
    Drive,
    GiveBack,
    Hold,
    Inspect,
    Obstacle,
    Orders,
    Qualification,
    Retirement,
    Sighting,
    Stage,
)
from nova_pcicare.devices.rules.slot import Slot
from nova_pcicare.devices.rules.states import Cause, State

_KINDS = {kind.kind: kind for kind in (Erased, ServerData, Unknown)}


def dumps(drive: Drive) -> str:
    return json.dumps(drive, default=_fields)


def loads(text: str) -> Drive:
    drive: Drive = _DRIVE(json.loads(text))
    return drive


def _fields(part: Any) -> dict[str, Any]:
    if not dataclasses.is_dataclass(part):
        raise TypeError(f"{part!r} cannot be stored")
    kind = getattr(part, "kind", None)
    return vars(part) | {"kind": kind} if kind else vars(part)


def _reader(make: Any, **readers: Any) -> Any:
    def read(stored: Any) -> Any:
        fields = dict(stored)
        for name, reader in readers.items():
            if fields.get(name) is not None:
                fields[name] = reader(fields[name])
        return make(**fields)

    return read


def _contents(kind: str, **fields: Any) -> Contents:
    contents: Contents = _KINDS[kind](**fields)
    return contents


_DRIVE = _reader(
    Drive,
    slot=_reader(Slot, shown=tuple, claimants=tuple),
    state=State,
    obstacle=_reader(Obstacle),
    sighting=_reader(Sighting),
    traits=tuple,
    contents=_reader(_contents, tenant=_reader(Tenant, cause=Cause)),
    seal=_reader(Seal, counters=_reader(WriteCounters)),
    gap=_reader(Gap, exposure=Exposure),
    inspect=Inspect,
    attempt=_reader(Attempt),
    copy=_reader(Copy),
    orders=_reader(Orders),
    hold=_reader(Hold),
    give_back=_reader(GiveBack),
    retirement=_reader(Retirement),
    qualification=_reader(Qualification, methods=tuple, stage=Stage),
)
