"""How a command on a compute host finds the ledger, and a device in it."""

from __future__ import annotations

import argparse
from typing import Any

from nova_pcicare import errors, text
from nova_pcicare.commands import Command, argument
from nova_pcicare.devices.ledger.database import Ledger
from nova_pcicare.devices.ledger.tables import Tables
from nova_pcicare.devices.rules.record import Record
from nova_pcicare.devices.rules.settings import Settings
from nova_pcicare.hardware import pci_address, writer_lock

DEVICE_HELP = "PCI address (long or short), serial number or provider UUID."
NOT_RUNNING = "nova-compute is not running with the plugin"
DEVICE = argument("device", DEVICE_HELP)


class HostCommand(Command):
    """Stops before ``take_action`` if the host has no ledger."""

    arguments = [
        argument("--host", "The host whose ledger to use. Default: [DEFAULT] host.")
    ]

    def run(self, parsed_args: argparse.Namespace) -> Any:
        host = parsed_args.host or self.app.conf.host
        self.settings = settings = Settings.from_conf(self.app.conf, host)
        self.ledger = Ledger(settings.state_dir, host, settings.history_per_device)
        try:
            self.ledger.path.stat()
        except FileNotFoundError:
            hosts = sorted(path.stem for path in settings.state_dir.glob("*.sqlite"))
            fix = (
                f"Give --host, one of: {', '.join(hosts)}."
                if hosts
                else "Give nova-compute's configuration with --config-file, or "
                "start it once with compute_driver = pcicare.LibvirtDriver."
            )
            raise errors.PciCareError(
                f"There is no ledger {self.ledger.path}. {fix}"
            ) from None
        except OSError as error:
            raise errors.PciCareError(
                f"Cannot read {self.ledger.path}: {error.strerror}. "
                "Run as nova's user or root."
            ) from None
        return super().run(parsed_args)

    @property
    def service_runs(self) -> bool:
        return writer_lock.is_held(self.ledger.service_lock)


def find(tables: Tables, name: str, departed_too: bool = False) -> Record:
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
    # A drive that has left still remembers its slot's provider.
    matches = [record for record in matches if record.present] or matches
    if len(matches) == 1:
        return matches[0]
    if matches:
        addresses = ", ".join(record.address for record in matches)
        raise errors.PciCareError(
            f"'{text.one_line(name)}' names several devices: {addresses}. "
            "Use a PCI address."
        )
    raise errors.PciCareError(
        f"No one-time-use device here is '{text.one_line(name)}'. Give a PCI address, "
        "serial number or provider UUID from 'nova-pcicare device list'."
    )


def _folded(name: str | None) -> str | None:
    return name.strip().casefold() if name else None
