"""What a host tells ``host drain-check``. It reads the ledger, and no drive."""

from __future__ import annotations

import collections
from typing import Any

from nova_pcicare.cleaners.nvme.shapes import Shape
from nova_pcicare.devices.host import Host
from nova_pcicare.devices.ledger.database import Ledger
from nova_pcicare.devices.rules.drive import Drive
from nova_pcicare.devices.rules.states import State


def residents(ledger: Ledger, host: Host) -> list[dict[str, Any]]:
    """List the servers that live here on one-time-use devices."""
    running = {domain.uuid for domain in host.domains().values() if domain.running}
    by_server = collections.defaultdict(list)
    for drive in _drives(ledger):
        if drive.state is State.IN_USE and drive.server_uuid:
            by_server[drive.server_uuid].append(drive)
    return [
        {
            "server_uuid": uuid,
            "name": server.name,
            "drives": [
                _describe(drive, could_change=uuid in running)
                | {"kept": server.keeps(drive.slot.is_storage)}
                for drive in drives
            ],
        }
        for uuid, drives in by_server.items()
        if (server := host.resident(uuid))
    ]


def spares(ledger: Ledger) -> list[dict[str, Any]]:
    return [_describe(drive, True) for drive in _drives(ledger) if drive.available]


def _drives(ledger: Ledger) -> list[Drive]:
    with ledger.reading() as tables:
        return [drive for _, drive in sorted(tables.in_slots().items())]


def _describe(drive: Drive, could_change: bool) -> dict[str, Any]:
    shape = Shape.recorded(drive.baseline) if drive.slot.copyable else None
    return {
        "name": drive.serial or drive.address,
        "resource_class": drive.slot.resource_class,
        "shape": shape if could_change else shape and shape._replace(offers=None),
    }
