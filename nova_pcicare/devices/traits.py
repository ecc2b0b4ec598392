"""Our placement traits.

The fleet's client talks to hosts through them, and a host reads its own back when
its ledger is lost or out of date.
"""

ONE_TIME_USE = "HW_PCI_ONE_TIME_USE"
#: In its place, where placement's os-traits is too old to have it.
CUSTOM_ONE_TIME_USE = "CUSTOM_PCICARE_ONE_TIME_USE"
OF_ONE_TIME_USE = frozenset({ONE_TIME_USE, CUSTOM_ONE_TIME_USE})
HELD = "CUSTOM_PCICARE_HELD"
QUARANTINED = "CUSTOM_PCICARE_QUARANTINED"
#: Set by ``openstack pcicare device hold``. The host swaps it for ``HELD`` once
#: the hold is in its ledger.
HOLD_REQUESTED = "CUSTOM_PCICARE_HOLD_REQUESTED"
OF_STATE = frozenset({HELD, QUARANTINED, HOLD_REQUESTED})

#: Beside ``HELD``: no operator asked for the hold.
PRECAUTION = "CUSTOM_PCICARE_HELD_AS_PRECAUTION"
PAUSED = "CUSTOM_PCICARE_PAUSED"
#: It was free until we reserved it, because the ledger could not be used.
NO_LEDGER = "CUSTOM_PCICARE_NO_LEDGER"
#: Stock nova removes it at its first update, which shows that the plugin was off.
MANAGED = "CUSTOM_PCICARE_MANAGED"
OURS = OF_STATE | {PRECAUTION, PAUSED, NO_LEDGER, MANAGED}
