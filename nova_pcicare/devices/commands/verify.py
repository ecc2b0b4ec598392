"""``nova-pcicare certificate verify``"""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import sys
from typing import Any

from nova_pcicare import commands, errors, text
from nova_pcicare.commands import argument
from nova_pcicare.devices.audit import files, pack, verification
from nova_pcicare.devices.audit.verification import Verdict
from nova_pcicare.devices.commands.records import FOUND_FAULT
from nova_pcicare.devices.rules.events import Event

_LINES_SHOWN = 50


class Verify(commands.Action):
    """Check a certificate, an evidence pack or exported records, and say what they are.

    Exits with 3 unless all are sound, or if a single record is not of a clean.

    It finds a record that is altered, unsigned or signed by another key, a gap or
    a fork in a chain, and a page whose text was edited. An unsigned record passes
    if a later signed one is chained to it. Export records from the archive, since
    a host's own journal has gaps where it was pruned.

    Files may be in UTF-8 or UTF-16. A record and the file of keys may each have up
    to 4 MiB, and an evidence pack 64 MiB. It describes up to 50 erases, or with -f
    json the first 1,000 records. Keys in JSON are tied to their hosts, while keys
    in PEM are good for any host.
    """

    arguments = [
        argument(
            "file",
            "From 'device certificate' with -f json or --html, from 'audit --html' or "
            "from 'audit export'; or -.",
        ),
        argument(
            "--key",
            "Public keys that you trust: from 'certificate keys -f json', or in PEM.",
            metavar="FILE",
            required=True,
        ),
    ]
    #: What the file finds, if it is a pack.
    finding: str | None = None

    def take_action(self, parsed_args: argparse.Namespace) -> int:
        try:
            with open(parsed_args.key, "rb") as file:
                keys = files.read_keys(file)
            with _opened(parsed_args.file) as stream:
                content, is_page = files.as_text(stream)
                if is_page:
                    verdict = self._of_page(files.read_page(content), keys)
                else:
                    verdict = verification.verify(files.read_records(content), keys)
        except OSError as error:
            raise errors.PciCareError(
                text.one_line(f"Cannot read {error.filename}: {error.strerror}.")
            ) from None
        if not (verdict.signed or verdict.problems):
            raise errors.PciCareError("The file has no records.")
        if not (self.finding or verdict.problems) and verdict.signed == 1:
            self._require_clean(verdict)
        self.result = {"verified": not verdict.problems, "finding": self.finding}
        self.result |= dataclasses.asdict(verdict)
        self._report(verdict)
        return FOUND_FAULT if verdict.problems else 0

    def _of_page(self, source: str, keys: files.Keys) -> Verdict:
        # Here, so that only a page pays for the import of Jinja and lxml.
        from nova_pcicare.devices.audit import page

        content = page.embedded(source)
        if not page.shows(source, content):
            return Verdict(problems=["The page does not say what its JSON does."])
        if "pack" not in content:
            return verification.verify([content], keys)
        self.finding = pack.finding(content)
        verdict = verification.verify(content["records"], keys, excerpt=True)
        verdict.problems = verdict.problems or list(pack.unproven(content))
        return verdict

    def _require_clean(self, verdict: Verdict) -> None:
        (record, *others) = verdict.records
        if not (others or record["erase"] or record["level"] == "reset"):
            verdict.problems.append("The record is genuine, but is not of an erase.")

    def _report(self, verdict: Verdict) -> None:
        count = verdict.signed + verdict.covered
        # Of many records, the erases are what a reader looks for.
        few = [r for r in verdict.records if r["erase"] or len(verdict.records) == 1]
        few = few if len(few) <= _LINES_SHOWN else []
        for line in [*map(_describe, few), *verdict.extents]:
            self.say(line)
        for line in verdict.problems[:_LINES_SHOWN]:
            self.say(line)
        if verdict.problems:
            self.say(f"NOT VERIFIED. Problems: {len(verdict.problems)}.")
            return
        covered = f"; unsigned, but fixed by a later signature: {verdict.covered}"
        self.say(
            f"Verified. Signed: {verdict.signed}{covered * bool(verdict.covered)}. "
            f"Erases: {verdict.erases}; other records: {count - verdict.erases}."
        )
        if self.finding:
            self.say(f"The pack finds: {self.finding}")
            self.say("No signature can show that it lacks no row.")


def _describe(record: dict[str, Any]) -> str:
    what = f"Not an erase, but '{record['event']}'"
    if record["erase"]:
        what = f"An erase, of level {record['level']}"
    elif record["event"] == Event.ERASED:
        why = "a reset" if record["level"] == "reset" else "one by changed firmware"
        what = f"Not an erase, but {why}"
    drive = f"drive {record['serial'] or 'of unknown serial'} in {record['address']}, "
    return (
        f"{what}: {drive * bool(record['address'])}host {record['host']}, "
        f"server {record['server_uuid'] or 'none'}, at {record['time']}."
    )


def _opened(path: str) -> contextlib.AbstractContextManager[Any]:
    return contextlib.nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb")
