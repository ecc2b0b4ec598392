"""Why a living server no longer has a device here, by nova's history of it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from nova_pcicare.devices.rules.states import Cause

FAILED = {"error", "failed", "cancelled"}
_UNDONE = FAILED | {"reverted"}
_ARRIVED = {"confirmed", "completed", "done"}


def cause(
    migrations: Sequence[Any],
    after_migration: int | None,
    is_this_host: Callable[[str], bool],
    was_shelved: Callable[[], bool],
    built_elsewhere: bool,
) -> Cause:
    """Go by the first move away since it got the drive, whatever it did later."""
    after = after_migration or 0
    later = [move for move in migrations if move.id > after]
    tried = [move for move in later if is_this_host(move.source_compute)]
    departures = [move for move in tried if move.status not in _UNDONE]
    # Where we do not know when it got the drive, any of them may be the one. An
    # evacuation that failed may have taken the server off this host all the same.
    known = after_migration is not None and departures
    if any(m.migration_type == "evacuation" for m in (known[:1] if known else tried)):
        return Cause.EVACUATE
    unfinished = [m for m in migrations if m.id == after and m.status not in _ARRIVED]
    if departures or unfinished:
        return Cause.MOVE
    if was_shelved():
        return Cause.SHELVE
    if tried or any(is_this_host(move.dest_compute) for move in later):
        return Cause.MOVE
    return Cause.DELETE if built_elsewhere and not later else Cause.UNKNOWN
