"""How the audit's commands reach records: on the hosts, or in an archive."""

from __future__ import annotations

import argparse
import collections
from collections.abc import Callable, Iterable, Iterator
import functools
import pathlib
from typing import TYPE_CHECKING, Any

from nova_pcicare import errors, text
from nova_pcicare.commands import argument
from nova_pcicare.devices.audit import archive, inquiry
from nova_pcicare.devices.audit.archive import Archive
from nova_pcicare.devices.audit.archive_records import ArchiveRecords
from nova_pcicare.devices.audit.doubts import Doubt
from nova_pcicare.devices.audit.host_records import HostRecords
from nova_pcicare.devices.audit.inquiry import INCOMPLETE
from nova_pcicare.devices.commands.hosts import HostCommand
from nova_pcicare.devices.ledger import entries
from nova_pcicare.devices.operations.journal import PAGE_ENTRIES
from nova_pcicare.devices.rules.events import Entry

if TYPE_CHECKING:
    from nova_pcicare.devices.audit.nova_word import NovaWord

#: An exit status.
FOUND_FAULT = inquiry.NOT_ERASED
_NAMED_IN_A_WARNING = 20


class ArchiveOrHosts(HostCommand):
    """Has its ``archive``, or else its ``hosts``, before ``take_action``."""

    arguments = [
        argument(
            "--archive",
            "Read this archive of 'audit collect', and ask no host.",
            type=pathlib.Path,
            metavar="FILE",
        )
    ]
    archive: Archive | None = None

    def run(self, parsed_args: argparse.Namespace) -> Any:
        if parsed_args.archive is None:
            return super().run(parsed_args)
        with archive.opened(parsed_args.archive) as self.archive:
            self.choose_hosts(self.archive, parsed_args)
            return super(HostCommand, self).run(parsed_args)

    def choose_hosts(self, store: Archive, args: argparse.Namespace) -> None:
        """An archive's ``hosts`` is empty unless some are named."""
        self.hosts = []
        for name in ",".join(args.host).split(",") if args.host else ():
            if not (found := called(name, store.hosts())):
                raise errors.PciCareError(
                    f"The archive has no host {name!r}. "
                    f"{text.suggestion(name, store.hosts())}'nova-pcicare certificate "
                    "keys --archive' lists its hosts."
                )
            self.hosts += found

    def wanted(self, host: str) -> bool:
        return not (self.archive and self.hosts) or host in self.hosts


class RecordsCommand(ArchiveOrHosts):
    """Exits with 4 if a host's records may be missing."""

    status = 0

    def run(self, parsed_args: argparse.Namespace) -> Any:
        #: Why each host's records may be missing from the answer.
        self.silent: dict[str, str] = {}
        self.have_pruned: set[str] = set()
        super().run(parsed_args)
        warn_of_silence(self, self.silent)
        return self.status or (INCOMPLETE if self.silent else 0)

    def choose_hosts(self, store: Archive, args: argparse.Namespace) -> None:
        super().choose_hosts(store, args)
        self.silent = {
            host: why for host, why in store.silent().items() if self.wanted(host)
        }

    def heard(self, operation: str, **arguments: Any) -> Iterator[tuple[str, Any]]:
        """Yield the answer of each host that has devices, and note the silent ones."""
        asked = {host: arguments for host in self.hosts if host not in self.silent}
        for host, answer in self.stream(operation, asked):
            if not isinstance(answer, errors.PciCareError):
                yield host, answer
            elif not isinstance(answer, errors.NotHere):
                self.silent[host] = str(answer)

    def inquire(self, query: entries.Query) -> inquiry.Answer:
        if self.archive:
            stored = ArchiveRecords(self.archive, self.silent)
            return inquiry.answer(query, stored, self.hosts)
        ask = functools.partial(self.heard, "spans")
        source = HostRecords(ask, self.silent, nova_of(self))
        named = self.hosts if self.others and self.others.named else ()
        answer = inquiry.answer(query, source, named)
        self.have_pruned |= source.have_pruned
        self._keepers = source.keepers
        return answer

    def whole(self, briefs: list[Entry]) -> list[Entry]:
        """Fetch the signed records of the last answer's entries."""
        found: list[Entry] = []
        if self.archive:
            positions = [entry["position"] for entry in briefs]
            return [entry for _, entry in self.archive.each_at(positions)]
        left = collections.defaultdict(list)
        for entry in briefs:
            left[self._keepers[entry["chain"]]].append(entry["position"])
        for start in range(0, max(map(len, left.values()), default=0), PAGE_ENTRIES):
            some = {host: left[host][start : start + PAGE_ENTRIES] for host in left}
            asked = {host: {"positions": some[host]} for host in some if some[host]}
            for _, answer in self.stream("entries", asked):
                found += [] if isinstance(answer, errors.PciCareError) else answer
        if {entry["id"] for entry in found} != {entry["id"] for entry in briefs}:
            raise errors.PciCareError(
                "A host did not send the records that it had listed. Try again."
            )
        return found

    def as_of(self) -> str | None:
        return self.archive.collected_at() if self.archive else archive.now()


def nova_of(command: HostCommand) -> NovaWord | None:
    if command.others is None:
        return None
    # Here, so that a command on a compute host does not pay for its imports.
    from nova_pcicare.devices.audit.nova_word import NovaWord

    return NovaWord(command.others.cells)


def pages(
    command: HostCommand, cursor: Callable[[str], Any] = lambda host: None
) -> Iterator[tuple[str, Any]]:
    """Yield each host's journal, page by page, or the error that ended it."""
    asked = {host: {"after": cursor(host)} for host in command.hosts}
    while asked:
        following = {}
        for host, page in command.stream("journal", asked):
            yield host, page
            if not isinstance(page, errors.PciCareError) and page["more"]:
                following[host] = {"after": page["entries"][-1][0]}
                if following[host] == asked[host]:
                    del following[host]
                    yield host, errors.PciCareError("Its journal is out of order.")
        asked = following


def warn_of_silence(command: HostCommand, silent: dict[str, str]) -> None:
    for host in sorted(silent)[:_NAMED_IN_A_WARNING]:
        command.warn(f"INCOMPLETE: records of {host} may be missing. {silent[host]}")
    if (more := len(silent) - _NAMED_IN_A_WARNING) > 0:
        command.warn(f"INCOMPLETE: so may those of {more} more hosts.")


def warn_of_doubts(command: HostCommand, doubts: list[Doubt]) -> None:
    for doubt in doubts[:_NAMED_IN_A_WARNING]:
        command.warn(f"INCOMPLETE: {doubt.host}: {doubt.detail}.")
    if (more := len(doubts) - _NAMED_IN_A_WARNING) > 0:
        command.warn(f"INCOMPLETE: {more} more. Give --host to see those of one host.")


def called(name: str, hosts: Iterable[str]) -> list[str]:
    """Match a host's name in any case, and with or without its domain."""
    typed = name.strip().lower()
    return [h for h in hosts if typed in (h.lower(), h.lower().partition(".")[0])]
