"""The table of journal entries, which a host's ledger and the archive both have.

A drive's entries up to and including an erase are one span. An audit reads whole
spans, and retention drops whole spans, so unerased data is never pruned.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
import dataclasses
import json
import sqlite3
from typing import Any

from nova_pcicare import errors
from nova_pcicare.devices.rules.contents import Unknown
from nova_pcicare.devices.rules.events import Entry, Event

NEVER = "never"  # Sorts after every timestamp.
TABLE = f"""CREATE TABLE journal (position INTEGER PRIMARY KEY,
    id TEXT NOT NULL, chain TEXT NOT NULL, sequence INTEGER NOT NULL,
    drive TEXT NOT NULL, event TEXT NOT NULL, time TEXT NOT NULL,
    server TEXT, project TEXT, serial TEXT,
    erased_by INTEGER NOT NULL DEFAULT 0, erased_at TEXT NOT NULL DEFAULT '{NEVER}',
    entry TEXT NOT NULL)"""
#: For one question.
MOST_ENTRIES, MOST_SERIALS = 100_000, 100
_AT_ONCE = 500
#: What an audit needs of an entry. A certificate's output can be 16 KiB.
_BRIEF = (
    *("id", "chain", "drive_id", "event", "time", "host", "address", "serial"),
    *("previous_state", "state", "server_uuid", "project_id", "public_key"),
    *("cause", "reason", "fate", "written_off", "method", "level", "imported"),
    *("unfit_reason", "contents", "found", "moved", "writes", "since"),
    *("copied_to", "copied_from"),
)


class TooMany(errors.PciCareError):
    def __init__(self, most: int) -> None:
        super().__init__(
            f"The answer would take more than {most} records. Narrow it with "
            "--since and --until, or with --server, --project or --serial."
        )


@dataclasses.dataclass(frozen=True)
class Query:
    """All that are given must match. Times are as ``certificate.timestamp``'s."""

    server: str | None = None
    project: str | None = None
    #: Any of these.
    serials: Sequence[str] = ()
    since: str | None = None
    until: str | None = None

    def is_about(self, server: str | None, project: str | None) -> bool:
        asked = (self.server, server), (self.project, project)
        return all(folded(wanted) in (None, folded(has)) for wanted, has in asked)

    def covers(self, serial: str | None) -> bool:
        return not self.serials or folded(serial) in map(folded, self.serials)


def folded(name: str | None) -> str | None:
    return name.strip().casefold() if name else None


def is_erase(entry: Entry) -> bool:
    """Firmware that the operator did not choose can fake an erase, so that is none."""
    if entry["event"] != Event.ERASED:
        return False
    if contents := entry.get("contents"):
        return bool(contents != Unknown.kind)
    # A record from before contents were recorded shows it in this way.
    return not (entry.get("level") == "unknown" and entry.get("unfit_reason"))


def drive_key(chain: str, drive_id: str) -> str:
    """A drive's id is unique only within one ledger."""
    return f"{chain[:16]}/{drive_id}"


def brief(entry: Entry, position: int) -> Entry:
    found = {name: value for name in _BRIEF if (value := entry.get(name))}
    found["position"] = position
    return found


@dataclasses.dataclass
class Entries:
    connection: sqlite3.Connection

    def add(self, entry: Entry) -> int:
        """Return its position."""
        drive = drive_key(entry["chain"], entry["drive_id"])
        position = self.connection.execute(
            "INSERT INTO journal (id, chain, sequence, event, time, drive, server, "
            "project, serial, entry) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (
                *(entry[name] for name in ("id", "chain", "sequence", "event", "time")),
                drive,
                *(folded(entry[n]) for n in ("server_uuid", "project_id", "serial")),
                json.dumps(entry, separators=(",", ":")),
            ),
        ).lastrowid
        if is_erase(entry):
            self.connection.execute(
                "UPDATE journal SET erased_by = ?, erased_at = ? "
                "WHERE drive = ? AND erased_by = 0",
                (position, entry["time"], drive),
            )
        return position or 0

    def spans(self, query: Query, most: int = MOST_ENTRIES) -> list[Entry]:
        """Return, in brief, each span that has a matching entry."""
        return [brief(entry, at) for at, entry in self.whole_spans(query, most)]

    def whole_spans(
        self, query: Query, most: int = MOST_ENTRIES
    ) -> Iterator[tuple[int, Entry]]:
        where, values = _conditions(query)
        rows = self.connection.execute(
            "SELECT position FROM journal WHERE (drive, erased_by) IN "
            f"(SELECT drive, erased_by FROM journal WHERE {where} LIMIT ?) LIMIT ?",
            (*values, most + 1, most + 1),
        ).fetchall()
        if len(rows) > most:
            raise TooMany(most)
        found = self.each_at(sorted(position for (position,) in rows))
        return ((at, entry) for at, entry in found if entry.get("drive_id"))

    def each_at(self, positions: Sequence[int]) -> Iterator[tuple[int, Entry]]:
        for start in range(0, len(positions), _AT_ONCE):
            some = positions[start : start + _AT_ONCE]
            marks = ", ".join("?" * len(some))
            query = f"SELECT position, entry FROM journal WHERE position IN ({marks})"
            texts = dict(self.connection.execute(query, some))
            for position in filter(texts.__contains__, some):
                yield position, _parsed(position, texts[position])

    def at(self, position: int) -> Entry:
        ((_, entry),) = self.each_at([position])
        return entry

    def with_id(self, entry_id: str) -> Entry | None:
        rows = self.connection.execute(
            "SELECT position FROM journal WHERE id = ?", (entry_id,)
        )
        return next((self.at(position) for (position,) in rows), None)


def _parsed(position: int, text: str) -> Entry:
    try:
        return dict(json.loads(text))
    except (ValueError, TypeError) as error:
        message = f"record {position} of its journal cannot be read: {error}"
        raise sqlite3.DatabaseError(message) from error


def _conditions(query: Query) -> tuple[str, list[Any]]:
    tests = {
        "server = ?": folded(query.server),
        # The claim of a server that was found running names no project.
        "(project = ? OR project IS NULL AND server IS NOT NULL "
        f"AND erased_at = '{NEVER}')": folded(query.project),
        "erased_at >= ?": query.since,
        "time <= ?": query.until,
    }
    given = {test: value for test, value in tests.items() if value}
    where, values = " AND ".join(["1", *given]), list(given.values())
    if query.serials:
        # By drive, since it may have had tenants before its serial number was read.
        marks = ", ".join("?" * len(query.serials))
        where += f" AND drive IN (SELECT drive FROM journal WHERE serial IN ({marks}))"
        values += [folded(serial) or "" for serial in query.serials]
    return where, values
