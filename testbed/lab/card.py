"""The node's Intel 82576 network card, an SR-IOV physical function under igb.

Only the QEMU of LAB_BACKPORTS=qemu emulates it.
"""

import json
import re

from testbed.lab import backports
from testbed.lab.guest import Guest

PRESENT = "qemu" in backports.WANTED
#: On the root port after those of the node's three drives.
ADDRESS = "0000:04:00.0"
FLAVOR = "card"
_CLASS = {"resource_class": "CUSTOM_CARD"}
ALIAS = json.dumps({"name": FLAVOR, "device_type": "type-PF", **_CLASS})
QEMU_ARGUMENTS = (
    [
        *("-device", "pcie-root-port,id=card-port,chassis=99,addr=1c.0"),
        *("-device", "igb,id=card,bus=card-port,romfile="),
    ]
    if PRESENT
    else []
)
_RECEIVE_ADDRESS_LOW = 0x5400


def device_spec(address: str, **tags: str) -> str:
    return json.dumps({"address": address, **_CLASS, **tags})


def receive_address(guest: Guest) -> bytes:
    """Read the first four bytes of its MAC address register, from outside the guest."""
    (root,) = guest.monitor("query-pci")
    (port,) = (each for each in root["devices"] if each["qdev_id"] == "card-port")
    registers = port["pci_bridge"]["devices"][0]["regions"][0]["address"]
    line = f"xp /1wx {registers + _RECEIVE_ADDRESS_LOW:#x}"
    shown = guest.monitor("human-monitor-command", **{"command-line": line})
    (word,) = re.findall(r": 0x(\w{8})", shown)
    return bytes.fromhex(word)[::-1]
