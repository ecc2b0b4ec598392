"""Our placement traits.

The fleet's client talks to hosts through them, and a host reads its own back when
its ledger is lost or out of date.
"""

from __future__ import annotations

from collections.abc import Iterable, Set
import hashlib

ONE_TIME_USE = "HW_PCI_ONE_TIME_USE"
#: In its place, where placement's os-traits is too old to have it.
CUSTOM_ONE_TIME_USE = "CUSTOM_PCICARE_ONE_TIME_USE"
OF_ONE_TIME_USE = frozenset({ONE_TIME_USE, CUSTOM_ONE_TIME_USE})
HELD = "CUSTOM_PCICARE_HELD"
QUARANTINED = "CUSTOM_PCICARE_QUARANTINED"
#: Set by ``openstack pcicare device hold``. The host swaps it for ``HELD`` once
#: the hold is in its ledger.
HOLD_REQUESTED = "CUSTOM_PCICARE_HOLD_REQUESTED"
#: The same for a pause of a host that did not answer, and ``PAUSED``.
PAUSE_REQUESTED = "CUSTOM_PCICARE_PAUSE_REQUESTED"
REQUESTS = frozenset({HOLD_REQUESTED, PAUSE_REQUESTED})
#: Its host reads ``PAUSE_REQUESTED``.
PAUSABLE = "CUSTOM_PCICARE_PAUSABLE"
CLEANING = "CUSTOM_PCICARE_CLEANING"
RETIRED = "CUSTOM_PCICARE_RETIRED"
#: Beside ``kept_for`` its project.
GIVEN_BACK = "CUSTOM_PCICARE_GIVEN_BACK"

#: Beside ``HELD``: no operator asked for the hold.
PRECAUTION = "CUSTOM_PCICARE_HELD_AS_PRECAUTION"
PAUSED = "CUSTOM_PCICARE_PAUSED"
#: It was free until we reserved it, because the ledger could not be used.
NO_LEDGER = "CUSTOM_PCICARE_NO_LEDGER"
#: Stock nova removes it at its first update, which shows that the plugin was off.
MANAGED = "CUSTOM_PCICARE_MANAGED"
#: By default, its server keeps its data through a move.
STORAGE = "CUSTOM_PCICARE_STORAGE"
#: A cold migration can copy its data, to another device with this trait.
COPYABLE = "CUSTOM_PCICARE_COPYABLE"
_FIXED = {HELD, QUARANTINED, HOLD_REQUESTED, PAUSE_REQUESTED, PAUSABLE, CLEANING}
_FIXED |= {RETIRED, GIVEN_BACK, PRECAUTION, PAUSED, NO_LEDGER, MANAGED, STORAGE}
_FIXED |= {COPYABLE}
KEPT_FOR, _KEPT_FROM = "CUSTOM_PCICARE_KEPT_FOR_", "CUSTOM_PCICARE_KEPT_FROM_"
_HELD_DRIVE = "CUSTOM_PCICARE_HELD_DRIVE_"
#: The prefixes of traits that name a project, a server or a drive.
NAMING = (KEPT_FOR, _KEPT_FROM, _HELD_DRIVE)


def kept_for(project_id: str) -> str:
    return KEPT_FOR + _hashed(project_id)


def kept_from(server_uuid: str) -> str:
    """Marks the drives that are given back together."""
    return _KEPT_FROM + _hashed(server_uuid)


def kept_from_in(names: Iterable[str]) -> str | None:
    return next((name for name in names if name.startswith(_KEPT_FROM)), None)


def held_drive(serial: str) -> str:
    """Beside ``HELD``: which drive an operator's hold is of."""
    return _HELD_DRIVE + _hashed(serial)


def held_drives_in(names: Iterable[str]) -> set[str]:
    return {name for name in names if name.startswith(_HELD_DRIVE)}


def naming(names: Set[str]) -> frozenset[str]:
    return frozenset(name for name in names if name.startswith(NAMING))


def ours(names: Set[str]) -> frozenset[str]:
    return naming(names) | _FIXED.intersection(names)


def _hashed(name: str) -> str:
    # It may have characters that a trait may not.
    return hashlib.sha256(name.encode()).hexdigest()[:32].upper()
