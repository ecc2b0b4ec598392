"""Lets a listing read the archive, and include the drives of hosts that have gone."""

from __future__ import annotations

import collections
from collections.abc import Iterator
from typing import Any

from nova_pcicare import errors
from nova_pcicare.devices.audit import archived_gone, listings
from nova_pcicare.devices.audit.archive import Archive
from nova_pcicare.devices.commands import records
from nova_pcicare.devices.commands.gone import WithGoneHosts
from nova_pcicare.devices.commands.hosts import Answers

_UNITS = (("days", 86400), ("hours", 3600), ("minutes", 60))
_NOT_COLLECTED = "The archive has no list of its drives. Run 'audit collect'."


class Remembering(records.ArchiveOrHosts, WithGoneHosts):
    """For the commands that ask ``list``, ``show`` or ``capacity`` of their hosts."""

    def ask(self, operation: str, hosts: Any = None, /, **arguments: Any) -> Answers:
        if self.archive:
            answers = Answers()
            for host, listing in self._archived(self.archive):
                found = listing and listings.answer(listing, operation, arguments)
                answers.add(
                    host, errors.NoAnswer(_NOT_COLLECTED) if not listing else found
                )
            gone = [d for d in archived_gone.read(self.archive) if self.wanted(d.host)]
        else:
            gone = self.gone_drives()
            answers = super().ask(operation, self.live_hosts, **arguments)
            if operation == "show":
                gone = [] if answers.results else gone
            elif answers.failures and not answers.results:
                gone = []  # Or a listing that no host answered would pass for one.
            else:
                gone = [drive for drive in gone if not drive.fate]
            gone = self.still_gone(gone)
        on_host = collections.defaultdict(list)
        for drive in gone:
            on_host[drive.host].append(drive)
        for host, drives in on_host.items():
            last = listings.load(self.archive, host) if self.archive else None
            listing = listings.of_gone_host(drives, last)
            # The name may have been given to a new host since.
            name = (
                f"{host} (gone)"
                if host in {*answers.results, *answers.failures}
                else host
            )
            answers.add(name, listings.answer(listing, operation, arguments))
        return answers

    def _archived(self, archive: Archive) -> Iterator[tuple[str, Any]]:
        times = {h: t for h, t in listings.collected(archive).items() if self.wanted(h)}
        if known := sorted(filter(None, times.values())):
            self.warn(f"As collected at {known[-1]}, {_ago(known[-1])}.")
        silent = archive.silent()
        for host, when in sorted(times.items()):
            if when and host in silent:
                self.warn(f"{host} is shown as it was at {when}, {_ago(when)}.")
            yield host, listings.load(archive, host)


def _ago(timestamp: str) -> str:
    seconds = listings.age(timestamp)
    for unit, length in _UNITS:
        if seconds >= 2 * length:
            return f"{seconds // length:.0f} {unit} ago"
    return f"{seconds:.0f} s ago"
