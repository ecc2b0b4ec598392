"""``nova-pcicare device retire``, of the drives of a host that has left the cloud."""

from __future__ import annotations

import argparse
import contextlib
import pathlib
from typing import Any

from nova_pcicare import errors, text
from nova_pcicare.commands import argument, flag
from nova_pcicare.devices.audit import archive, archived_gone
from nova_pcicare.devices.audit.records import GoneDrive
from nova_pcicare.devices.commands import confirmation, records
from nova_pcicare.devices.commands.gone import WithGoneHosts
from nova_pcicare.devices.commands.requesting import Request
from nova_pcicare.devices.ledger.entries import folded
from nova_pcicare.devices.rules import requests, states
from nova_pcicare.hardware import pci_address

_FATES = [fate for fate in requests.FATES if fate != requests.WITHDRAWN]


class RetiringGone(WithGoneHosts, Request):
    """Their fates are noted on nova's rows of them, and in the archive."""

    arguments = [
        flag(
            "--all",
            "Every drive of the --host, whose service has been deleted from nova. It "
            "erases nothing.",
        ),
        argument(
            "--archive",
            "The audit's archive, which knows more of a deleted host than nova does.",
            type=pathlib.Path,
            metavar="FILE",
        ),
    ]

    def run(self, parsed_args: argparse.Namespace) -> Any:
        if bool(parsed_args.device) == parsed_args.all:
            raise errors.PciCareError("Name a device, or give --all, but not both.")
        if parsed_args.all and not parsed_args.host:
            raise errors.PciCareError(
                "--all needs --host, with the host that has gone."
            )
        return super().run(parsed_args)

    def retired_gone(self, arguments: argparse.Namespace) -> bool:
        """Return False if a drive of a host that is still in the cloud is meant."""
        with contextlib.ExitStack() as stack:
            path = arguments.archive
            store = (
                stack.enter_context(archive.opened(path, write=True)) if path else None
            )
            known = self.gone_drives(archived_gone.read(store) if store else ())
            drives = self.still_gone(self._meant(known, arguments))
            if not drives:
                self._require_live(arguments)
                return False
            retired = self._confirmed(drives, arguments)
            nova = records.nova_of(self)
            noted = nova.retire(retired) if nova else []
            if store:
                archived_gone.retire(store, retired)
        for drive in retired if store else noted:
            self._report(drive)
        if nova and nova.unread:
            raise errors.PciCareError(
                " ".join(f"Not done in {c}. {why}" for c, why in nova.unread.items())
            )
        return True

    def _meant(
        self, known: list[GoneDrive], args: argparse.Namespace
    ) -> list[GoneDrive]:
        if args.all:
            return [drive for drive in known if not drive.fate]
        name, address = folded(args.device), pci_address.parse(args.device)
        found = [drive for drive in known if folded(drive.serial) == name]
        theirs = [d for d in known if folded(d.server_uuid) == name and d.has_data]
        if self.unknown_host:
            found = found or [drive for drive in known if drive.address == address]
        elif theirs:
            # The server may be running on another drive, which would be erased.
            raise errors.PciCareError(
                f"That server has data on {theirs[0].host}, which has left the cloud. "
                "Give the serial number of the drive that you mean."
            )
        if len(found) > 1:
            places = ", ".join(f"{d.name} in {d.host} {d.address}" for d in found)
            raise errors.PciCareError(
                text.one_line(f"That names {places}. Name one, with its --host.")
            )
        return found or theirs

    def _require_live(self, arguments: argparse.Namespace) -> None:
        if arguments.all or self.unknown_host:
            raise errors.PciCareError(
                "No such drive of a host that has left the cloud waits to be retired. "
                "If the host will never come back, delete its service with 'openstack "
                "compute service delete', and run this on a controller. 'nova-pcicare "
                "device list --state departed' lists the drives."
            )

    def _confirmed(
        self, drives: list[GoneDrive], args: argparse.Namespace
    ) -> list[GoneDrive]:
        if args.fate not in _FATES:
            raise errors.PciCareError(
                f"{drives[0].host} has left the cloud. Say what became of its drives, "
                f"with --as one of: {', '.join(_FATES)}."
            )
        origin = self.origin(args.why)
        if len(drives) > 1 and not args.yes:
            self.warn(f"This records {len(drives)} drives as {args.fate}:")
            for drive in drives:
                self.warn(f"  {drive.host} {drive.address}, {drive.name}")
            confirmation.ask(self)
        note = f"by {origin['by']} at {archive.now()}"
        note += f": {origin['why']}" if origin["why"] else ""
        return [drive._replace(fate=args.fate, note=note) for drive in drives]

    def _report(self, drive: GoneDrive) -> None:
        note = f"retired as {drive.fate}" + ", with no erase on record" * drive.has_data
        self.say(f"{drive.host} {drive.address} is {states.RETIRED}: {note}.")
        effect = drive._asdict() | {"serial": drive.serial or None}
        self.record(drive.host, effect | {"state": states.RETIRED, "note": note})
