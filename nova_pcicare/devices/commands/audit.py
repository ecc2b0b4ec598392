"""``nova-pcicare audit``, and ``audit collect|export|findings``"""

from __future__ import annotations

import argparse
from collections.abc import Iterator
import contextlib
import dataclasses
import functools
import pathlib
import re
import time
from typing import Any
import uuid

from cliff import lister
from oslo_utils import timeutils

from nova_pcicare import commands, errors
from nova_pcicare.commands import argument
from nova_pcicare.devices.audit import (
    archive,
    archive_records,
    archived_gone,
    doubts,
    inquiry,
    intake,
    listings,
    tenancies,
)
from nova_pcicare.devices.audit.inquiry import INCOMPLETE
from nova_pcicare.devices.commands import records
from nova_pcicare.devices.commands.hosts import HostCommand
from nova_pcicare.devices.commands.records import FOUND_FAULT
from nova_pcicare.devices.ledger import certificate
from nova_pcicare.devices.ledger.entries import Query

LONGEST_NAME = 255
_DAY = 86400
_IN_A_TABLE = ("server_uuid", "host", "serial", "outcome", "erased_at", "detail")
_ARCHIVE = argument(
    "--archive", "The archive.", type=pathlib.Path, metavar="FILE", required=True
)


def name(typed: str) -> str:
    if not (0 < len(typed.strip()) <= LONGEST_NAME and typed.strip().isprintable()):
        raise argparse.ArgumentTypeError(f"give 1 to {LONGEST_NAME} characters")
    return typed.strip()


def server(typed: str) -> str:
    with contextlib.suppress(ValueError):
        return str(uuid.UUID(name(typed).lower()))
    return name(typed).lower()


def moment(typed: str, end_of_day: bool = False) -> str:
    """Parse a date, a time, ``yesterday`` or an age such as ``7 days ago``."""
    words = " ".join(typed.upper().replace("/", "-").split()).removesuffix(" UTC")
    if words in ("TODAY", "YESTERDAY"):
        words = certificate.timestamp(time.time() - _DAY * (words != "TODAY"))[:10]
    try:
        if words[-1:].isalpha() and not re.match(r"\d{4}-|\d{8}T", words):
            age = commands.duration(words.removesuffix("AGO"))
            return certificate.timestamp(max(time.time() - age, 0))
        if not re.match(r"\d{4}-\d+-\d|\d{8}(T|$)", words):
            raise ValueError("a year or a month is no one moment")
        seconds = timeutils.parse_isotime(re.sub(" (?=[+-])", "", words)).timestamp()
        is_day = re.fullmatch(r"\d+-\d+-\d+|\d+", words)
        return certificate.timestamp(seconds + (_DAY - 1) * bool(is_day and end_of_day))
    except (ValueError, OverflowError, argparse.ArgumentTypeError):
        raise argparse.ArgumentTypeError(
            "give a date such as 2026-03-31, a time such as '2026-03-31 14:00' (UTC "
            "unless it has an offset), or an age such as 7d"
        ) from None


class Audit(records.RecordsCommand, lister.Lister):
    """List each drive that held some data, and say whether it was erased.

    It exits with 0 only if all were, and with 3 if some were not. It exits with 4
    if there is no record, or if something could hide one, which the answer names.

    A row must match all the options that you give. A time is in UTC unless it has
    an offset, and --until includes the whole of a date. One answer may rest on
    100,000 records, which is about 33,000 rows, and on 10,000 from each host that
    is asked. A wider question is refused.
    """

    arguments = [
        argument("--server", "This server's data.", type=server, metavar="NAME|ID"),
        argument("--project", "This project's data.", type=name, metavar="NAME|ID"),
        argument("--serial", "The data on the drive of this serial number.", type=name),
        argument(
            "--since",
            "Data that was on a drive at or after this date, time or age.",
            type=moment,
            metavar="WHEN",
        ),
        argument(
            "--until",
            "Data that was on a drive at or before it.",
            type=functools.partial(moment, end_of_day=True),
            metavar="WHEN",
        ),
        commands.flag("--long", "Put every column in the table."),
        commands.flag(
            "--html",
            "Print an evidence pack for a server or a project: one page with a summary "
            "and the signed records, which shows nothing of other tenants.",
        ),
    ]

    def run(self, parsed_args: argparse.Namespace) -> Any:
        args = parsed_args
        serials = [args.serial] if args.serial else []
        self.query = Query(args.server, args.project, serials, args.since, args.until)
        if self.query == Query(serials=[]):
            raise errors.PciCareError(
                "Give --server, --project, --serial, --since or --until."
            )
        if args.html and not (args.server or args.project):
            raise errors.PciCareError(
                "An evidence pack is of one tenant. Give --server or --project."
            )
        if args.since and args.until and args.since > args.until:
            raise errors.PciCareError("--since is later than --until. Swap them.")
        return super().run(parsed_args)

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        ids = {"server": parsed_args.server, "project": parsed_args.project}
        self.query = dataclasses.replace(self.query, **ids)  # Names are IDs by now.
        self.answer = answer = self.inquire(self.query)
        if self.local and not parsed_args.host and not parsed_args.serial:
            answer.doubts += doubts.about_other_hosts(answer.tenancies)
        rows = list(map(inquiry.describe, answer.tenancies))
        self.status = answer.status
        self._say_what_was_read(answer)
        records.warn_of_doubts(self, answer.doubts)
        if left := sum(row["outcome"] != tenancies.ERASED for row in rows):
            self.warn(f"NOT ERASED, or not before reuse: {left} of {len(rows)}.")
        elif not rows:
            self.warn(
                "NO RECORD matches, which does not mean that anything was erased."
            )
        brief = parsed_args.formatter == "table" and not parsed_args.columns
        columns = _IN_A_TABLE if brief and not parsed_args.long else inquiry.COLUMNS
        return commands.table(columns, rows, parsed_args.formatter)

    def produce_output(
        self, parsed_args: argparse.Namespace, column_names: Any, data: Any
    ) -> Any:
        if not parsed_args.html:
            return super().produce_output(parsed_args, column_names, data)
        # Here, so that only a page pays for Jinja's import.
        from nova_pcicare.devices.audit import files, pack, page

        some = self.hosts if self.local or parsed_args.host else []
        about = {"hosts": some, "as_of": self.as_of()}
        written = page.of_pack(pack.make(self.query, self.answer, self.whole, about))
        if len(written) > files.LARGEST_PAGE:
            raise errors.PciCareError(
                f"The pack would have more than {files.LARGEST_PAGE >> 20} MiB. Narrow "
                "it with --since and --until."
            )
        self.app.stdout.write(written)
        return 0

    def _say_what_was_read(self, answer: inquiry.Answer) -> None:
        if answer.begins:
            first, last = answer.begins
            later = f", and on the last host at {last}" * (last != first)
            self.warn(f"The records begin at {first}{later}.")
        if self.archive:
            self.warn(f"As collected at {self.archive.collected_at()}.")
            if count := len(self.archive.findings()):
                self.warn(f"The archive has {count} findings; see 'audit findings'.")
        elif self.local:
            self.warn(f"Of host {self.hosts[0]} only. Ask a controller for all hosts.")
        if self.have_pruned:
            self.warn(
                f"{len(self.have_pruned)} hosts have pruned their oldest records of "
                "erased data. Give --archive to include those."
            )


class Collect(HostCommand, commands.Action):
    """Add each host's new records and its drives' state to an archive, new or not.

    Exits with 3 if there is a new finding, or else with 4 if a host was not heard.

    It checks each record's ID, signature and link, and never removes a record. It
    can be interrupted and repeated.
    """

    arguments = [_ARCHIVE]

    def take_action(self, parsed_args: argparse.Namespace) -> int:
        added = 0
        found: list[dict[str, str]] = []
        heard, silent = set(), {}
        with archive.opened(parsed_args.archive, create=True) as store:
            store.expect(self.hosts, only_these=not (self.local or parsed_args.host))
            for host, page in records.pages(self, store.cursor):
                if isinstance(page, errors.NotHere):
                    continue
                if isinstance(page, errors.PciCareError):
                    silent[host] = str(page)
                    store.note_silence(host, str(page))
                    continue
                count, findings = intake.receive(store, host, page)
                heard.add(host)
                added += count
                found += map(dataclasses.asdict, findings)
                for finding in findings:
                    self.warn(f"{host}: {finding.kind}: {finding.detail}.")
            for host, listing in self.stream("listing", {name: {} for name in heard}):
                if isinstance(listing, errors.PciCareError):
                    silent[host] = str(listing)
                else:
                    listings.store(store, host, listing)
            store.excuse(set(self.hosts) - heard - silent.keys())
            if nova := records.nova_of(self):
                archived_gone.add_novas(store, nova.gone_drives())
                archive_records.keep_stays(store, nova)
                silent |= nova.unread
        records.warn_of_silence(self, silent)
        self.say(f"Collected {added} new records from {len(heard)} hosts.")
        self.result = {"records": added, "hosts": len(heard)}
        self.result |= {"silent": silent, "findings": found}
        return FOUND_FAULT if found else INCOMPLETE if silent else 0


class Export(records.RecordsCommand):
    """Print whole records, one JSON object a line, for 'certificate verify'."""

    arguments = [
        lambda parser: parser.add_argument(
            *("-f", "--format"),
            dest="formatter",
            choices=("lines", "json"),
            default="lines",
            help="With json, they are printed as one list. Default: lines.",
        )
    ]

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        write = self.app.stdout.write
        if parsed_args.formatter == "lines":
            self.app.stdout.writelines(f"{text}\n" for text in self._texts())
            return
        write("[")
        for index, text in enumerate(self._texts()):
            write(f"{',' * bool(index)}\n{text}")
        write("\n]\n")

    def _texts(self) -> Iterator[str]:
        if self.archive:
            yield from self.archive.texts(self.hosts)
            return
        for host, page in records.pages(self):
            if not isinstance(page, errors.PciCareError):
                yield from (text for _, text in page["entries"])
            elif not isinstance(page, errors.NotHere):
                self.silent[host] = str(page)


class Findings(commands.Command, lister.Lister):
    """List the lost ledgers, forks, gaps and changes of key that 'collect' has met."""

    arguments = [_ARCHIVE]

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        columns = ("time", "host", "kind", "detail")
        with archive.opened(parsed_args.archive) as store:
            rows = [dict(zip(columns, row)) for row in store.findings()]
        return commands.table(columns, rows, parsed_args.formatter)
