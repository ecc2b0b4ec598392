"""The placement traits by which a host and the fleet's client talk."""

ONE_TIME_USE = "HW_PCI_ONE_TIME_USE"
HELD = "CUSTOM_PCICARE_HELD"
QUARANTINED = "CUSTOM_PCICARE_QUARANTINED"
#: Set by ``openstack pcicare device hold``. The host swaps it for ``HELD`` once
#: the hold is in its ledger.
HOLD_REQUESTED = "CUSTOM_PCICARE_HOLD_REQUESTED"
OF_STATE = frozenset({HELD, QUARANTINED, HOLD_REQUESTED})
