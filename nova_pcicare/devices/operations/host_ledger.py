"""What an operation works on, and how it finds a device there."""

from __future__ import annotations

from collections.abc import Callable
import dataclasses

from nova_pcicare import errors, text
from nova_pcicare.devices.ledger.database import Ledger
from nova_pcicare.devices.ledger.tables import Tables
from nova_pcicare.devices.rules.record import Record
from nova_pcicare.devices.rules.settings import Settings
from nova_pcicare.devices.rules.states import State
from nova_pcicare.hardware import pci_address, writer_lock

NOT_RUNNING = "nova-compute is not running with the plugin"


@dataclasses.dataclass
class HostLedger:
    settings: Settings
    ledger: Ledger
    #: The request came over the network.
    remote: bool = False
    #: Has the service look at its devices, without waiting for its next poll.
    wake: Callable[[], None] = lambda: None

    @property
    def service_runs(self) -> bool:
        return self.remote or writer_lock.is_held(self.ledger.service_lock)


def select(tables: Tables, name: str, departed_too: bool = False) -> list[Record]:
    """Return the one drive of that name, or all that hold the data of that server."""
    address, typed = pci_address.parse(name), name.strip().casefold()
    records = list(tables.records().values())
    if departed_too and address is None:
        records += tables.departed()
    matches = [
        record
        for record in records
        if record.address == address
        or typed in (_folded(record.serial), _folded(record.provider_uuid))
    ]
    if matches:
        # A drive that has left still remembers its slot's provider.
        return [
            _only(name, [record for record in matches if record.present] or matches)
        ]
    of_server = [record for record in records if _folded(record.server_uuid) == typed]
    if with_data := [r for r in of_server if r.state is not State.CLEAN]:
        return with_data
    raise errors.NotHere(
        f"No one-time-use device is '{text.one_line(name)}', or has that server's "
        "data. Give a PCI address, serial number, provider UUID or server UUID from "
        "'nova-pcicare device list'."
    )


def find(tables: Tables, name: str) -> Record:
    """Return one drive, which may have left the host."""
    return _only(name, select(tables, name, departed_too=True))


def _only(name: str, matches: list[Record]) -> Record:
    if len(matches) > 1:
        addresses = ", ".join(record.address for record in matches)
        raise errors.PciCareError(
            f"'{text.one_line(name)}' names several devices: {addresses}. "
            "Use a PCI address."
        )
    return matches[0]


def _folded(name: str | None) -> str | None:
    return name.strip().casefold() if name else None
