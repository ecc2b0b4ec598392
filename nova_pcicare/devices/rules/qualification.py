"""The life of a request for ``device qualify``: the one erase of a held drive.

It is kept in ``Record.qualification``. Whatever else happens to the drive, a new
hold included, withdraws it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any
import uuid

from nova_pcicare.cleaners import base
from nova_pcicare.devices.rules.record import Record
from nova_pcicare.devices.rules.states import State

WAITING, RUNNING, DONE, FAILED = "waiting", "running", "done", "failed"


def stage(record: Record) -> str | None:
    asked = record.qualification if record.state is State.HELD else None
    return asked["stage"] if asked else None


def is_pending(record: Record) -> bool:
    return stage(record) in (WAITING, RUNNING)


def is_erasing(record: Record) -> bool:
    """Say if a clean or a qualification is under way."""
    return record.state is State.CLEANING or stage(record) == RUNNING


def is_same(one: Record, other: Record) -> bool:
    """Say if both have the same request, and it has not ended."""
    first, second = one.qualification or {}, other.qualification or {}
    return is_pending(one) and is_pending(other) and first["id"] == second["id"]


def asked(record: Record, methods: Sequence[str], recreate: bool) -> Record:
    request = {"id": uuid.uuid4().hex, "methods": list(methods), "recreate": recreate}
    request["stage"] = WAITING
    return record.changed(qualification=request, failure=None, intact=False)


def at(record: Record, new_stage: str, **details: Any) -> Record:
    assert record.qualification is not None
    request = {**record.qualification, "stage": new_stage, **details}
    return record.changed(qualification=request, progress=None, waiting_for=None)


def after_error(record: Record, error: Exception, reason: str) -> tuple[Record, str]:
    if isinstance(error, (base.Interrupted, base.DeviceBusy, base.HostFault)):
        waiting = at(record, WAITING).changed(failure=reason)
        return waiting, f"its qualification waits: {reason}"
    return at(record, FAILED, reason=reason), f"its qualification failed: {reason}"
