"""The ledger's tables, as seen from inside one transaction."""

from __future__ import annotations

from collections.abc import Iterator
import contextlib
import dataclasses
import functools
import json
import secrets
import sqlite3
import time
from typing import Any

from nova_pcicare import text
from nova_pcicare.devices.ledger import journal, serialiser
from nova_pcicare.devices.ledger.journal import Link
from nova_pcicare.devices.rules import events
from nova_pcicare.devices.rules.contents import Erased
from nova_pcicare.devices.rules.drive import Drive, Drives

FORMAT_VERSION = 7
#: What format 3 added, one statement each.
ADDED_IN_3 = (
    "CREATE TABLE requests (id TEXT PRIMARY KEY, answer TEXT NOT NULL)",
    *journal.SCHEMA,
)
ADDED_IN_7 = "CREATE TABLE awaited (trait TEXT PRIMARY KEY)"
SCHEMA = f"""
CREATE TABLE devices (address TEXT PRIMARY KEY, record TEXT NOT NULL);
CREATE TABLE departed (drive TEXT PRIMARY KEY, record TEXT NOT NULL);
CREATE TABLE events (id INTEGER PRIMARY KEY,
    address TEXT NOT NULL, serial TEXT, entry TEXT NOT NULL, drive TEXT);
CREATE TABLE certificates (id INTEGER PRIMARY KEY,
    address TEXT NOT NULL, serial TEXT, entry TEXT NOT NULL, drive TEXT);
CREATE TABLE host (name TEXT PRIMARY KEY, value INTEGER NOT NULL);
CREATE INDEX events_by_address ON events (address, id);
CREATE INDEX events_by_drive ON events (drive, id);
CREATE INDEX certificates_by_address ON certificates (address, id);
CREATE INDEX certificates_by_drive ON certificates (drive, id);
{";".join(ADDED_IN_3)};
{ADDED_IN_7};
PRAGMA user_version = {FORMAT_VERSION};
"""
_ANSWERS_KEPT = 1000


class Unreadable(sqlite3.DatabaseError):
    """The file is SQLite, but not a ledger that this release can read."""


@dataclasses.dataclass
class Tables:
    connection: sqlite3.Connection
    retention: int
    journal: journal.Journal
    #: What to log once the transaction is on disk.
    notes: list[tuple[Drive, str]] = dataclasses.field(default_factory=list)

    def in_slots(self) -> dict[str, Drive]:
        rows = self.connection.execute("SELECT record FROM devices ORDER BY address")
        return {drive.address: drive for drive in map(_drive, rows)}

    def get(self, address: str) -> Drive | None:
        rows = self.connection.execute(
            "SELECT record FROM devices WHERE address = ?", (address,)
        )
        return next(map(_drive, rows), None)

    def departed(self) -> list[Drive]:
        rows = self.connection.execute("SELECT record FROM departed")
        return list(map(_drive, rows))

    def put(self, drive: Drive, note: str | None = None) -> None:
        """Store a drive. With a note, the change also enters its history."""
        self._put(drive, note)

    def certify(
        self, drive: Drive, note: str, certificate: dict[str, Any]
    ) -> dict[str, Any]:
        """Store a drive that was erased. Return its proof, signed."""
        written = self._put(drive, note, certificate)
        (signed,) = (e for e in written if e["event"] == events.Event.ERASED)
        self._append("certificates", drive, signed)
        if isinstance(drive.contents, Erased):
            proven = dataclasses.replace(drive.contents, certificate=signed["id"])
            erased = dataclasses.replace(drive, contents=proven)
            self._store("devices", drive.address, erased)
        (slots,) = self.connection.execute("SELECT count(*) FROM devices").fetchone()
        kept = self.retention * slots * journal.ENTRIES_PER_TENANCY
        if self.journal.prune(last := signed["sequence"] - kept):
            self._set("pruned", max(last, self.pruned))
        return signed

    def _put(
        self, drive: Drive, note: str | None, proof: dict[str, Any] | None = None
    ) -> list[events.Entry]:
        before = self.get(drive.address)
        self._store("devices", drive.address, drive)
        if note:
            self._note(drive, note)
        same_drive = before and before.drive_id == drive.drive_id
        return self.journal.enter(before if same_drive else None, drive, note, proof)

    def drives(self) -> Drives:
        departed = {drive.drive_id: drive for drive in self.departed()}
        rows = self.connection.execute("SELECT trait FROM awaited")
        awaited = frozenset(trait for (trait,) in rows)
        return Drives(self.in_slots(), departed, self.paused, awaited)

    @contextlib.contextmanager
    def changing(self, found: bool = False) -> Iterator[Drives]:
        """Yield all drives, and then store those that were changed.

        ``found`` says that the changes are noticed now, and happened unseen.
        """
        drives = self.drives()
        tables = [
            ("devices", "address", drives.in_slots.copy(), drives.in_slots),
            ("departed", "drive", drives.departed.copy(), drives.departed),
        ]
        known = {drive.drive_id: drive for drive in drives.all()}
        awaited = drives.awaited
        yield drives
        for table, column, before, after in tables:
            for key in before.keys() - after.keys():
                self.connection.execute(
                    f"DELETE FROM {table} WHERE {column} = ?", [key]
                )
            for key, drive in after.items():
                if drive is not before.get(key) and drive != before.get(key):
                    self._store(table, key, drive)
                    own = drive.drive_id
                    notes = (note for d, note in drives.notes if d.drive_id == own)
                    self.journal.enter(
                        known.get(own), drive, "; ".join(notes), found=found
                    )
        for drive, note in drives.notes:
            self._note(drive, note)
        if drives.paused != self.paused:
            self.paused = drives.paused
        for trait in awaited - drives.awaited:
            self.connection.execute("DELETE FROM awaited WHERE trait = ?", (trait,))
        for trait in drives.awaited - awaited:
            self.connection.execute("INSERT INTO awaited VALUES (?)", (trait,))

    def _store(self, table: str, key: str, drive: Drive) -> None:
        self.connection.execute(
            f"REPLACE INTO {table} VALUES (?, ?)", (key, serialiser.dumps(drive))
        )

    def _note(self, drive: Drive, note: str) -> None:
        note = text.one_line(note)
        self.notes.append((drive, note))
        event = {
            "time": time.time(),
            "address": drive.address,
            "state": drive.state.value,
            "server_uuid": drive.server_uuid,
            "note": note,
        }
        self._append("events", drive, event)

    def events(self, drive: Drive, limit: int) -> list[dict[str, Any]]:
        return self._latest("events", drive, limit)

    def certificates(self, drive: Drive, limit: int) -> list[dict[str, Any]]:
        return self._latest("certificates", drive, limit)

    def certificates_at(self, address: str, limit: int) -> list[dict[str, Any]]:
        """Return a slot's, newest first, whichever drives they were of."""
        return self._select("certificates", "address", address, limit)

    @property
    def paused(self) -> bool:
        return bool(self._value("paused"))

    @paused.setter
    def paused(self, paused: bool) -> None:
        self._set("paused", paused)

    @property
    def requests(self) -> int:
        """A count of operators' requests, which the service watches."""
        return self._value("requests")

    def count_request(self) -> None:
        self._set("requests", self.requests + 1)

    def answer_to(self, request_id: str) -> Any:
        """Return what a request was answered, if it has been carried out."""
        rows = self.connection.execute(
            "SELECT answer FROM requests WHERE id = ?", (request_id,)
        )
        return next((json.loads(answer) for (answer,) in rows), None)

    def keep_answer(self, request_id: str, answer: Any) -> None:
        self.connection.execute(
            "INSERT INTO requests VALUES (?, ?)", (request_id, json.dumps(answer))
        )
        self.connection.execute(
            "DELETE FROM requests WHERE rowid <= last_insert_rowid() - ?",
            (_ANSWERS_KEPT,),
        )

    @property
    def pruned(self) -> int:
        """Journal entries up to this one may have been dropped for their age."""
        return self._value("pruned")

    def cursor(self, follower: str) -> int:
        """Return the last journal entry that a follower has dealt with."""
        return self._value(f"told {follower}")

    def advance(self, follower: str, to: Link) -> None:
        if self.journal.has(to):  # Or the ledger has been replaced meanwhile.
            self._set(f"told {follower}", to.sequence)

    @property
    def stamp(self) -> int:
        """A number that changes with each of the service's writes."""
        return self._value("seal")

    def restamp(self) -> int:
        self._set("seal", secrets.randbits(62))
        return self.stamp

    def _value(self, name: str) -> int:
        rows = self.connection.execute("SELECT value FROM host WHERE name = ?", (name,))
        return next((int(value) for (value,) in rows), 0)

    def _set(self, name: str, value: int) -> None:
        self.connection.execute("REPLACE INTO host VALUES (?, ?)", (name, value))

    def _append(self, table: str, drive: Drive, entry: dict[str, Any]) -> None:
        self.connection.execute(
            f"INSERT INTO {table} (address, serial, entry, drive) VALUES (?, ?, ?, ?)",
            (drive.address, drive.serial, json.dumps(entry), drive.drive_id),
        )
        self.connection.execute(
            f"DELETE FROM {table} WHERE address = :address AND id <= ("
            f"SELECT id FROM {table} WHERE address = :address "
            "ORDER BY id DESC LIMIT 1 OFFSET :keep)",
            {"address": drive.address, "keep": self.retention},
        )

    def _latest(self, table: str, drive: Drive, limit: int) -> list[dict[str, Any]]:
        """Newest first. A drive's entries follow it, and leave with it."""
        return self._select(table, "drive", drive.drive_id, limit)

    def _select(
        self, table: str, column: str, value: str, limit: int
    ) -> list[dict[str, Any]]:
        rows = self.connection.execute(
            f"SELECT entry FROM {table} WHERE {column} = ? ORDER BY id DESC LIMIT ?",
            (value, limit),
        )
        try:
            return [json.loads(entry) for (entry,) in rows]
        except (ValueError, TypeError) as error:
            raise Unreadable(f"a history entry is damaged: {error}") from error


# A pass reads the same rows several times, and most are as in the last pass.
@functools.lru_cache(maxsize=2048)
def _drive(row: tuple[str]) -> Drive:
    try:
        return serialiser.loads(row[0])
    except (ValueError, TypeError, KeyError) as error:
        raise Unreadable(f"a device's record is damaged: {error!r}") from error
