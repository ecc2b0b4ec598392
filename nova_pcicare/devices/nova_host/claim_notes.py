"""Our note on nova's row of a PCI device: whom we gave it to, and which drive.

Nova saves it with the claim, so it outlives the ledger. Stock nova ignores it.
"""

from __future__ import annotations

import dataclasses
import json
from typing import Any

from nova_pcicare.devices.rules.facts import Claim

_KEY = "pcicare_claim"


def last(pci_device: Any) -> Claim | None:
    note = pci_device.extra_info.get(_KEY)
    return Claim(*json.loads(note)) if note else None


def owner(pci_device: Any) -> str | None:
    return pci_device.instance_uuid if "instance_uuid" in pci_device else None


def current(pci_device: Any) -> Claim | None:
    if not (server := owner(pci_device)):
        return None
    noted = last(pci_device)
    return noted if noted and noted.server_uuid == server else Claim(server)


def write(pci_device: Any, claim: Claim) -> None:
    if last(pci_device) != claim:
        # Nova notices only an assignment.
        note = json.dumps(dataclasses.astuple(claim))
        pci_device.extra_info = pci_device.extra_info | {_KEY: note}
