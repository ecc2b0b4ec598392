"""How commands on a controller reach the drives of hosts that have left the cloud."""

from __future__ import annotations

import argparse
from collections.abc import Iterable
from typing import Any

from nova_pcicare import errors
from nova_pcicare.devices.audit import gone_hosts
from nova_pcicare.devices.audit.records import GoneDrive
from nova_pcicare.devices.commands import records
from nova_pcicare.devices.commands.hosts import HostCommand
from nova_pcicare.devices.ledger.entries import folded


class WithGoneHosts(HostCommand):
    """Its ``--host`` may also name a host that nova has deleted."""

    #: What was said of a name that no live host has.
    unknown_host: errors.UnknownHost | None = None
    _typed: list[str]

    def run(self, parsed_args: argparse.Namespace) -> Any:
        names = ",".join(parsed_args.host or ()).split(",")
        self._typed = [name for name in names if name.strip()]
        try:
            return super().run(parsed_args)
        except errors.UnknownHost as error:
            self.unknown_host = error
        everywhere = vars(parsed_args) | {"host": None, "all_hosts": True}
        return super().run(argparse.Namespace(**everywhere))

    @property
    def live_hosts(self) -> list[str]:
        return self._named(self.hosts) if self.unknown_host else self.hosts

    def is_serial(self, name: str) -> bool:
        gone = {folded(drive.serial) for drive in self.gone_drives()}
        return folded(name) in gone or super().is_serial(name)

    def gone_drives(self, more: Iterable[GoneDrive] = ()) -> list[GoneDrive]:
        """Return those of the hosts that were meant. ``more`` are an archive's."""
        nova = records.nova_of(self)
        if not (nova and self.others):
            return []
        known = {drive.key: drive for drive in nova.gone_drives()}
        known |= {drive.key: drive for drive in more}
        hosts = {drive.host for drive in known.values()}
        if self.unknown_host and not all(
            records.called(name, [*hosts, *self.hosts]) for name in self._typed
        ):
            raise self.unknown_host
        meant = self._named(hosts) if self._typed else hosts
        return [known[key] for key in sorted(known) if key[0] in meant]

    def still_gone(self, gone: list[GoneDrive]) -> list[GoneDrive]:
        """Ask every host whether it has them, as after a reinstall."""
        if not (gone and self.others):
            return gone
        everyone = self.others.everyone()
        answers = everyone.ask("present", {host: {} for host in everyone.services})
        known = [
            (host, drive["address"], drive["serial"])
            for host, answer in answers
            if not isinstance(answer, errors.PciCareError)
            for drive in answer["drives"]
        ]
        return gone_hosts.not_found_again(gone, known)

    def _named(self, hosts: Iterable[str]) -> list[str]:
        hosts = list(hosts)
        return [host for name in self._typed for host in records.called(name, hosts)]
