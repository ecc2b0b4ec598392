"""Keeps nova from adding an allocation for a one-time-use device.

It tries to for a claim that lacks one, as after a failed resize. The device is
reserved, so placement must refuse, which fails every resource update and stops
the service at start-up. The server's other PCI devices are healed as usual.
"""

import threading
from typing import Any

from nova_pcicare.boundary.contract import Call, hook

_PROVIDER = "nova.compute.pci_placement_translator:PciResourceProvider"
USES = (f"{_PROVIDER}.parent_dev",)

#: Its ``spares`` picks the devices, during the resource update of a service of ours.
this_thread = threading.local()


# Nova makes these objects anew in each update, so the hook is on their class.
@hook(f"{_PROVIDER}.update_allocations(...)")
def _update_allocations(call: Call) -> Any:
    spares, pci_device = getattr(this_thread, "spares", None), call.owner.parent_dev
    if spares and pci_device and spares(pci_device):
        return False
    return call()
