"""Checks what a host sends, and adds it to the archive."""

from __future__ import annotations

from collections.abc import Mapping
import dataclasses
import json
from typing import Any

from nova_pcicare.devices.audit import records
from nova_pcicare.devices.audit.archive import Archive, now
from nova_pcicare.devices.audit.records import Break
from nova_pcicare.devices.ledger import entries, signing
from nova_pcicare.devices.ledger.journal import Link
from nova_pcicare.devices.rules.events import Entry, Event


@dataclasses.dataclass(frozen=True)
class Finding:
    """Something about a host's journal that an auditor should know."""

    host: str
    kind: str
    detail: str


def receive(
    archive: Archive, host: str, page: Mapping[str, Any]
) -> tuple[int, list[Finding]]:
    """Store a page of a host's journal. Return how much was new, and findings."""
    with archive.writing():
        before, head = archive.cursor(host), page["head"] and Link(*page["head"])
        chain = head.chain if head else None
        intake = _Intake(archive, host, page["pruned"], chain, archive.heard(host))
        intake.compare(before, head, page["found"])
        for _, text in page["entries"]:
            intake.take(text)
        cursor = page["entries"][-1][0] if page["entries"] else head
        trouble: str | None = records.TOO_OLD
        if page["more"]:
            trouble = "Its collection has not ended."
        elif present := page.get("present"):
            _store_present(archive, host, present)
            trouble = present["unchecked"] and f"Then, {present['unchecked']}."
        archive.connection.execute(
            "REPLACE INTO hosts VALUES (?, ?, ?, ?, 1)",
            (host, cursor and json.dumps(cursor), now(), trouble),
        )
    return intake.added, intake.findings


def _store_present(archive: Archive, host: str, present: Mapping[str, Any]) -> None:
    run, chain = archive.connection.execute, present["chain"]
    # A host that was renamed has brought its ledger along.
    former = run(
        "SELECT host FROM hosts WHERE NOT expected AND instr(cursor, ?)", (chain,)
    )
    for (name,) in [(host,), *former.fetchall()]:
        run(
            "DELETE FROM gone WHERE host = ? AND EXISTS "
            "(SELECT 1 FROM holdings WHERE host = gone.host AND chain = ?)",
            (name, chain),
        )
        run("DELETE FROM holdings WHERE host = ?", (name,))
        run("DELETE FROM listings WHERE host = ? AND host != ?", (name, host))
        run("DELETE FROM breaks WHERE host = ? AND why = ?", (name, records.GONE))
    archive.add_holdings(records.holdings(host, present))
    run(
        "DELETE FROM gone WHERE fate IS NULL AND serial IN "
        "(SELECT serial FROM holdings WHERE host = ? AND present)",
        (host,),
    )
    if records.has_unmanaged(present):
        archive.add_break(Break(host, records.NO_CLEANER))
    else:
        run(
            "UPDATE OR REPLACE breaks SET until = ?, asked = NULL "
            "WHERE host = ? AND why = ? AND until = ?",
            (now(), host, records.NO_CLEANER, entries.NEVER),
        )


@dataclasses.dataclass
class _Intake:
    archive: Archive
    host: str
    #: The host may have dropped entries up to this one for their age.
    pruned: int
    chain: str | None
    #: When it was last collected.
    heard: str
    added: int = 0
    findings: list[Finding] = dataclasses.field(default_factory=list)

    def compare(self, cursor: Link | None, head: Link | None, found: bool) -> None:
        if cursor is None or found:
            return
        if head is None or head.chain != cursor.chain:
            self._find(
                "new-ledger",
                f"its ledger was replaced. Chain {cursor.chain} ends at record "
                f"{cursor.sequence}, and any later ones are lost",
                lost_from=cursor.chain,
            )
        elif cursor.sequence > self.pruned:
            self._find(
                "fork",
                f"its ledger no longer has record {cursor.sequence} ({cursor.id}), as "
                "after a restored backup. The archive keeps both branches",
                lost_from=cursor.chain,
            )

    def take(self, text: str) -> None:
        try:
            entry = json.loads(text)
            flaw = signing.flaw(entry)
        except (ValueError, TypeError, RecursionError):
            entry, flaw = None, "it is not JSON"
        if flaw:
            # Kept as evidence, but no answer rests on it.
            name = entry.get("sequence") if isinstance(entry, dict) else None
            detail = f"record {name} was set aside, as {flaw}"
            self._find("altered", detail, text, lost_from=self.chain)
        elif not self._has("id = ?", entry["id"]):
            self._check_link(entry)
            self._check_key(entry)
            position = self.archive.add(entry)
            if entry["event"] == Event.GAP:
                gap = records.gap(entry["host"], entries.brief(entry, position))
                # A new ledger does not know how far the old one was collected.
                self.archive.add_break(gap._replace(since=gap.since or self.heard))
            self.added += 1

    def _check_link(self, entry: Entry) -> None:
        chain, sequence = entry["chain"], entry["sequence"]
        if entry["previous"] is None:
            begins = records.beginning(entry["host"], entry["time"])
            self.archive.add_break(begins._replace(since=self.heard))
        if entry["previous"] is None or self._has("id = ?", entry["previous"]):
            return
        if sequence - 1 > self.pruned:
            detail = f"the record before {sequence} of chain {chain} is missing"
            self._find("missing", detail, lost_from=chain)
        else:
            why = f"records from before {entry['time']} were pruned, uncollected"
            self.archive.add_break(Break(entry["host"], why, self.heard, entry["time"]))
            self._find(
                "pruned",
                f"some records up to {self.pruned} of chain {chain} were pruned before "
                "they were collected. Collect more often, or raise history_per_device",
            )

    def _check_key(self, entry: Entry) -> None:
        key = entry["public_key"]
        if key is None and not entry.get("imported"):
            day = entry["time"][:10]
            self._find("unsigned", f"it wrote records without a key on {day}")
        if key is None:
            return
        run, host = self.archive.connection.execute, entry["host"]
        known = run("SELECT key FROM keys WHERE host = ?", [host]).fetchall()
        if (key,) not in known:
            run("INSERT INTO keys VALUES (?, ?, ?)", (host, key, entry["time"]))
            if known:
                self._find("new-key", f"since {entry['time']} it signs with {key}")

    def _has(self, condition: str, *values: object) -> bool:
        query = f"SELECT 1 FROM journal WHERE {condition}"
        return bool(self.archive.connection.execute(query, values).fetchone())

    def _find(
        self,
        kind: str,
        detail: str,
        evidence: str | None = None,
        lost_from: str | None = None,
    ) -> None:
        """``lost_from`` is the chain, if records of it are missing."""
        if self.archive.connection.execute(
            "INSERT OR IGNORE INTO findings VALUES (?, ?, ?, ?, ?)",
            (now(), self.host, kind, detail, evidence),
        ).rowcount:
            self.findings.append(Finding(self.host, kind, detail))
            if lost_from:
                self._note_loss(lost_from, detail)

    def _note_loss(self, chain: str, why: str) -> None:
        query = "SELECT coalesce(max(position), 0) + 0.5 FROM journal"
        (position,) = self.archive.connection.execute(query).fetchone()
        self.archive.add_break(
            Break(self.host, why, self.heard, now(), True, chain, position)
        )
