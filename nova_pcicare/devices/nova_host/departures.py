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
    away = [move for move in departures if not is_this_host(move.dest_compute)]
    # Where we do not know when it got the drive, any of them may be the one. An
    # evacuation that failed may have taken the server off this host all the same.
    known = after_migration is not None and away
    if any(m.migration_type == "evacuation" for m in (known[:1] if known else tried)):
        return Cause.EVACUATE
    if departures or never_arrived(migrations, after):
        return Cause.MOVE
    if was_shelved():
        return Cause.SHELVE
    if tried or any(is_this_host(move.dest_compute) for move in later):
        return Cause.MOVE
    return Cause.DELETE if built_elsewhere and not later else Cause.UNKNOWN


def never_arrived(migrations: Sequence[Any], number: int | None) -> bool:
    """Did the move that brought the server here fail, or was it reverted?"""
    return any(move.id == number and move.status not in _ARRIVED for move in migrations)
