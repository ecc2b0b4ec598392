"""The life of a request for ``device qualify``: the one erase of a held drive.

Whatever else happens to the drive, a new hold included, withdraws it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any
import uuid

from nova_pcicare.cleaners import base
from nova_pcicare.devices.rules import lifecycle
from nova_pcicare.devices.rules.drive import (
    Attempt,
    Become,
    Drive,
    Qualification,
    Stage,
)
from nova_pcicare.devices.rules.lifecycle import Change
from nova_pcicare.devices.rules.states import State


def stage(drive: Drive) -> Stage | None:
    return drive.qualification.stage if drive.qualification else None


def is_pending(drive: Drive) -> bool:
    return stage(drive) in (Stage.WAITING, Stage.RUNNING)


def is_erasing(drive: Drive) -> bool:
    """Say if a clean or a qualification is under way."""
    return drive.state is State.CLEANING or stage(drive) is Stage.RUNNING


def is_same(one: Drive, other: Drive) -> bool:
    """Say if both have the same request, and it has not ended."""
    ids = {d.qualification.id for d in (one, other) if d.qualification}
    return is_pending(one) and is_pending(other) and len(ids) == 1


def asked(drive: Drive, methods: Sequence[str], recreate: bool) -> Drive:
    return replace(
        lifecycle.after(Change.QUALIFY, drive),
        qualification=Qualification(uuid.uuid4().hex, tuple(methods), recreate),
        attempt=Attempt(checkpoint=drive.attempt.checkpoint, began=True),
    )


def at(
    drive: Drive,
    stage: Stage,
    report: dict[str, Any] | None = None,
    reason: str | None = None,
) -> Drive:
    assert drive.qualification is not None
    request = replace(drive.qualification, stage=stage, report=report, reason=reason)
    idle = replace(drive, attempt=replace(drive.attempt, progress=None))
    return replace(lifecycle.written_to(idle), qualification=request, waiting_for=None)


def after_error(drive: Drive, error: Exception, reason: str) -> Become:
    if isinstance(error, (base.Interrupted, base.DeviceBusy, base.HostFault)):
        waiting = lifecycle.with_failure(at(drive, Stage.WAITING), reason)
        return Become(waiting, f"its qualification waits: {reason}")
    failed = at(drive, Stage.FAILED, reason=reason)
    return Become(failed, f"its qualification failed: {reason}")
