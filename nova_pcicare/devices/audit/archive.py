"""One SQLite file with every host's journal, which outlives hosts and ledgers.

Entries are stored by their IDs and never replaced. So a new ledger is one more
chain, and a restored backup is a branch beside the one that was lost.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
import contextlib
import dataclasses
import json
import os
import pathlib
import sqlite3
import time
from typing import Any

from nova_pcicare import errors
from nova_pcicare.devices.ledger import entries
from nova_pcicare.devices.ledger.journal import Link
from nova_pcicare.devices.rules import certificate, signing
from nova_pcicare.devices.rules.events import Entry

BUSY_TIMEOUT = 30
#: A host that was last collected before this counts as silent.
STALE_HOURS = 24
_APPLICATION_ID, _FORMAT = 0x70636961, 1
_SCHEMA = (
    entries.TABLE,
    "CREATE UNIQUE INDEX journal_by_id ON journal (id)",
    "CREATE INDEX journal_by_place ON journal (chain, sequence)",
    "CREATE INDEX journal_by_span ON journal (drive, erased_by, erased_at, time)",
    "CREATE INDEX journal_by_server ON journal (server)",
    "CREATE INDEX journal_by_project ON journal (project, erased_at, time)",
    "CREATE INDEX journal_by_serial ON journal (serial, drive)",
    "CREATE INDEX journal_by_erase ON journal (erased_at, time)",
    "CREATE TABLE hosts (host TEXT PRIMARY KEY, cursor TEXT, heard TEXT, trouble TEXT,"
    " expected INTEGER NOT NULL DEFAULT 1)",
    "CREATE TABLE keys (host TEXT, key TEXT, since TEXT, PRIMARY KEY (host, key))",
    "CREATE TABLE findings (time TEXT, host TEXT, kind TEXT, detail TEXT, entry TEXT,"
    " UNIQUE (host, kind, detail))",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {_FORMAT}",
)


class ArchiveError(errors.PciCareError):
    pass


@dataclasses.dataclass(frozen=True)
class Finding:
    """Something about a host's journal that an auditor should know."""

    host: str
    kind: str
    detail: str


@contextlib.contextmanager
def opened(path: pathlib.Path, create: bool = False) -> Iterator[Archive]:
    try:
        if create:
            os.close(os.open(path, os.O_WRONLY | os.O_CREAT, 0o640))
        connection = sqlite3.connect(
            f"{path.absolute().as_uri()}?mode=rw",  # Read-only, if the file is.
            uri=True,
            timeout=BUSY_TIMEOUT,
            isolation_level=None,
        )
        with contextlib.closing(connection):
            archive = Archive(connection)
            archive.require_format(create)
            yield archive
    except BrokenPipeError:
        raise
    except (OSError, sqlite3.Error) as error:
        raise ArchiveError(
            f"The archive {path} cannot be used: {error}. Name a file that 'audit "
            "collect' made, in a directory with free space that you may use."
        ) from error


class Archive(entries.Entries):
    def require_format(self, create: bool) -> None:
        run = self.connection.execute
        with self.writing() if create else contextlib.nullcontext():
            if create and not run("SELECT 1 FROM sqlite_master").fetchone():
                for statement in _SCHEMA:
                    run(statement)
        if run("PRAGMA application_id").fetchone() != (_APPLICATION_ID,):
            raise sqlite3.DatabaseError("it is not an archive")
        if run("PRAGMA user_version").fetchone() != (_FORMAT,):
            raise sqlite3.DatabaseError("a newer nova-pcicare wrote it")

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        self.connection.execute("BEGIN IMMEDIATE")
        with self.connection:
            yield

    def cursor(self, host: str) -> Link | None:
        """Return the last entry that this host sent."""
        rows = self.connection.execute(
            "SELECT cursor FROM hosts WHERE host = ? AND cursor IS NOT NULL", (host,)
        )
        return next((Link(*json.loads(text)) for (text,) in rows), None)

    def current_chains(self) -> set[str]:
        rows = self.connection.execute("SELECT cursor FROM hosts WHERE cursor NOT NULL")
        return {Link(*json.loads(text)).chain for (text,) in rows}

    def receive(self, host: str, page: Mapping[str, Any]) -> tuple[int, list[Finding]]:
        """Store a page of a host's journal. Return how much was new, and findings."""
        with self.writing():
            intake = _Intake(self, host, page["pruned"])
            before, head = self.cursor(host), page["head"] and Link(*page["head"])
            intake.compare(before, head, page["found"])
            for _, text in page["entries"]:
                intake.take(text)
            cursor = page["entries"][-1][0] if page["entries"] else head
            self.connection.execute(
                "REPLACE INTO hosts VALUES (?, ?, ?, ?, 1)",
                (
                    host,
                    cursor and json.dumps(cursor),
                    _now(),
                    "Its collection has not ended." if page["more"] else None,
                ),
            )
        return intake.added, intake.findings

    def expect(self, hosts: list[str], only_these: bool) -> None:
        """Note who is being asked, so that an interrupted run shows."""
        with self.writing():
            self.connection.executemany(
                "INSERT OR IGNORE INTO hosts (host) VALUES (?)", zip(hosts)
            )
        if only_these:
            self.excuse(set(self.hosts()) - set(hosts))

    def excuse(self, hosts: Iterable[str]) -> None:
        """Expect nothing of hosts that have left the cloud, or have no devices."""
        with self.writing():
            self.connection.executemany(
                "UPDATE hosts SET expected = 0 WHERE host = ?", zip(hosts)
            )

    def note_silence(self, host: str, why: str) -> None:
        self.connection.execute(
            "UPDATE hosts SET trouble = ?, expected = 1 WHERE host = ?", (why, host)
        )

    def hosts(self) -> list[str]:
        rows = self.connection.execute(
            "SELECT host FROM hosts UNION SELECT host FROM keys"
        )
        return [host for (host,) in rows]

    def silent(self) -> dict[str, str]:
        """Say why the archive may lack each such host's latest records."""
        recent = certificate.timestamp(time.time() - STALE_HOURS * 3600)
        rows = self.connection.execute(
            "SELECT host, heard, trouble FROM hosts WHERE expected"
        )
        return {
            host: f"Last collected: {heard or 'never'}. {trouble or ''}".strip()
            for host, heard, trouble in rows
            if trouble or (heard or "") < recent
        }

    def collected_at(self) -> str | None:
        (when,) = self.connection.execute("SELECT max(heard) FROM hosts").fetchone()
        return str(when) if when else None

    def public_keys(self) -> list[tuple[str, str, str]]:
        rows = "SELECT host, key, since FROM keys ORDER BY host, since"
        return self.connection.execute(rows).fetchall()

    def findings(self) -> list[tuple[str, str, str, str]]:
        rows = "SELECT time, host, kind, detail FROM findings ORDER BY rowid"
        return self.connection.execute(rows).fetchall()

    def texts(self, hosts: list[str]) -> Iterator[str]:
        """Yield every entry, a few at a time so that a collection is not held up."""
        position, wanted = 0, set(hosts)
        query = "SELECT position, entry FROM journal WHERE position > ? LIMIT 1000"
        while rows := self.connection.execute(query, (position,)).fetchall():
            position = rows[-1][0]
            for _, text in rows:
                if not wanted or json.loads(text)["host"] in wanted:
                    yield text


@dataclasses.dataclass
class _Intake:
    archive: Archive
    host: str
    #: The host may have dropped entries up to this one for their age.
    pruned: int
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
            )
        elif cursor.sequence > self.pruned:
            self._find(
                "fork",
                f"its ledger no longer has record {cursor.sequence} ({cursor.id}), as "
                "after a restored backup. The archive keeps both branches",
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
            self._find("altered", f"record {name} was set aside, as {flaw}", text)
        elif not self._has("id = ?", entry["id"]):
            self._check_link(entry)
            self._check_key(entry)
            self.archive.add(entry)
            self.added += 1

    def _check_link(self, entry: Entry) -> None:
        chain, sequence = entry["chain"], entry["sequence"]
        if entry["previous"] is None or self._has("id = ?", entry["previous"]):
            return
        if sequence - 1 > self.pruned:
            detail = f"the record before {sequence} of chain {chain} is missing"
            self._find("missing", detail)
        else:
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

    def _find(self, kind: str, detail: str, evidence: str | None = None) -> None:
        if self.archive.connection.execute(
            "INSERT OR IGNORE INTO findings VALUES (?, ?, ?, ?, ?)",
            (_now(), self.host, kind, detail, evidence),
        ).rowcount:
            self.findings.append(Finding(self.host, kind, detail))


def _now() -> str:
    return certificate.timestamp(time.time())
