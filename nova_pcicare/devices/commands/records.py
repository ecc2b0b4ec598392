"""How the audit's commands reach records: on the hosts, or in an archive."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Iterator
import functools
import pathlib
from typing import TYPE_CHECKING, Any

from nova_pcicare import errors
from nova_pcicare.commands import argument
from nova_pcicare.devices.audit import archive, inquiry
from nova_pcicare.devices.audit.archive import Archive
from nova_pcicare.devices.audit.archive_records import ArchiveRecords
from nova_pcicare.devices.audit.doubts import Doubt
from nova_pcicare.devices.audit.host_records import HostRecords
from nova_pcicare.devices.audit.inquiry import INCOMPLETE
from nova_pcicare.devices.commands.hosts import HostCommand
from nova_pcicare.devices.ledger import entries

if TYPE_CHECKING:
    from nova_pcicare.devices.audit.nova_word import NovaWord

#: An exit status.
FOUND_FAULT = inquiry.NOT_ERASED
_NAMED_IN_A_WARNING = 20


class RecordsCommand(HostCommand):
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
    status = 0

    def run(self, parsed_args: argparse.Namespace) -> Any:
        #: Why each host's records may be missing from the answer.
        self.silent: dict[str, str] = {}
        self.have_pruned: set[str] = set()
        if parsed_args.archive is None:
            super().run(parsed_args)
        else:
            with archive.opened(parsed_args.archive) as self.archive:
                self._choose_hosts(self.archive, parsed_args)
                super(HostCommand, self).run(parsed_args)
        warn_of_silence(self, self.silent)
        return self.status or (INCOMPLETE if self.silent else 0)

    def _choose_hosts(self, store: Archive, args: argparse.Namespace) -> None:
        """An archive's ``hosts`` is empty unless some are named."""
        known, self.hosts = store.hosts(), []
        for name in ",".join(args.host).lower().split(",") if args.host else ():
            found = [h for h in known if name.strip() in (h.lower(), _short(h))]
            if not found:
                raise errors.PciCareError(
                    f"The archive has no host {name!r}. 'nova-pcicare certificate "
                    "keys --archive' lists its hosts."
                )
            self.hosts += found
        self.silent = {
            host: why for host, why in store.silent().items() if self.wanted(host)
        }

    def wanted(self, host: str) -> bool:
        return not (self.archive and self.hosts) or host in self.hosts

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
            return inquiry.answer(query, ArchiveRecords(self.archive), self.hosts)
        ask = functools.partial(self.heard, "spans")
        source = HostRecords(ask, self.silent, nova_of(self))
        named = self.hosts if self.others and self.others.named else ()
        answer = inquiry.answer(query, source, named)
        self.have_pruned |= source.have_pruned
        return answer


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


def _short(host: str) -> str:
    return host.lower().partition(".")[0]
