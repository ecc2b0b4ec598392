"""What an operation works on, and how it finds a device there."""

from __future__ import annotations

from collections.abc import Callable
import dataclasses

from nova_pcicare import errors, text
from nova_pcicare.devices.ledger.database import Ledger
from nova_pcicare.devices.ledger.tables import Tables
from nova_pcicare.devices.rules import naming
from nova_pcicare.devices.rules.drive import Drive
from nova_pcicare.devices.rules.settings import Settings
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
    #: Has the service compared this ledger file with nova and placement?
    is_checked: Callable[[], bool] = lambda: True

    @property
    def service_runs(self) -> bool:
        return self.remote or writer_lock.is_held(self.ledger.service_lock)


def select(tables: Tables, name: str, departed_too: bool = False) -> list[Drive]:
    """Return the one drive of that name, or all that hold the data of that server."""
    drives = list(tables.in_slots().values())
    if departed_too and pci_address.parse(name) is None:
        drives += tables.departed()
    if matches := naming.by_own_name(drives, name):
        return [_only(name, matches)]
    if with_data := naming.by_server(drives, name):
        return with_data
    raise errors.NotHere(
        f"No one-time-use device is '{text.one_line(name)}', or has that server's "
        "data. Give a PCI address, serial number, provider UUID or server UUID from "
        "'nova-pcicare device list', or on a controller a server's name."
    )


def find(tables: Tables, name: str) -> Drive:
    """Return one drive, which may have left the host."""
    return _only(name, select(tables, name, departed_too=True))


def _only(name: str, matches: list[Drive]) -> Drive:
    if len(matches) > 1:
        addresses = ", ".join(drive.address for drive in matches)
        raise errors.PciCareError(
            f"'{text.one_line(name)}' names several devices: {addresses}. "
            "Use a PCI address."
        )
    return matches[0]
