"""The lab's compute nodes and their drives. Only the first starts with the cloud."""

import json

from testbed.lab import card, layout, settings
from testbed.lab.compute_node import Node
from testbed.lab.guest import Controller, Namespace


def _drives(suffix: str = "") -> dict[str, Controller]:
    return {
        name: Controller(
            (name + suffix).upper(),
            [Namespace(32), Namespace(32)],
            subsystem=name + suffix,
        )
        for name in ("drive-a", "drive-b")
    }


def _resource_class(name: str) -> str:
    return "CUSTOM_" + name.upper().replace("-", "_")


def _device_specs(names_by_bay: list[str]) -> list[str]:
    return [
        json.dumps(
            {
                "address": f"0000:{bay:02x}:00.0",
                "resource_class": _resource_class(name),
                "one_time_use": "yes",
            }
        )
        for bay, name in enumerate(names_by_bay, start=1)
    ]


def _pci(device_specs: list[str]) -> settings.Settings:
    return settings.merge(ALIASES, {"pci": {"device_spec": device_specs}})


# Each one-time-use drive has a resource class, an alias and a flavor of its name,
# so that a test can choose which one its server gets.
DRIVES = _drives()
SECOND_DRIVES = _drives("2")
BYSTANDER = Controller("BYSTANDER")
ALIASES: settings.Settings = {
    "pci": {
        "alias": [
            *(
                json.dumps({"name": name, "resource_class": _resource_class(name)})
                for name in DRIVES
            ),
            card.ALIAS,
        ]
    }
}
DEVICE_SPECS = _device_specs([*DRIVES])

node = Node(
    layout.NODES[0],
    [*DRIVES.values(), BYSTANDER],
    _pci(DEVICE_SPECS),
    qemu_args=card.QEMU_ARGUMENTS,
)
# Its device_spec also names the next two bays, so that its drives can shift there.
second_node = Node(
    layout.NODES[1],
    [*SECOND_DRIVES.values()],
    _pci(_device_specs([*SECOND_DRIVES] * 2)),
)
NODES = (node, second_node)
