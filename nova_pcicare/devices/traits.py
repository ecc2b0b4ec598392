"""Our placement traits.

The fleet's client talks to hosts through them, and a host reads its own back when
its ledger is lost or out of date.
"""

from collections.abc import Set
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
#: Its host reads ``PAUSE_REQUESTED``, which earlier releases do not.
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
_FIXED = {HELD, QUARANTINED, HOLD_REQUESTED, PAUSE_REQUESTED, PAUSABLE, CLEANING}
_FIXED |= {RETIRED, GIVEN_BACK, PRECAUTION, PAUSED, NO_LEDGER, MANAGED}
KEPT_FOR = "CUSTOM_PCICARE_KEPT_FOR_"


def kept_for(project_id: str) -> str:
    # A project's id may have characters that a trait may not.
    return KEPT_FOR + hashlib.sha256(project_id.encode()).hexdigest()[:32].upper()


def of_projects(names: Set[str]) -> frozenset[str]:
    return frozenset(name for name in names if name.startswith(KEPT_FOR))


def ours(names: Set[str]) -> frozenset[str]:
    return of_projects(names) | _FIXED.intersection(names)
