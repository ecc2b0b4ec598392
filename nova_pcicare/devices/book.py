"""The ledger's tables, as seen from inside one transaction."""

import dataclasses
import functools
import json
import secrets
import sqlite3
import time
from typing import Any

from nova_pcicare import text
from nova_pcicare.devices.record import Record

FORMAT_VERSION = 2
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
PRAGMA user_version = {FORMAT_VERSION};
"""


class Unreadable(sqlite3.DatabaseError):
    """The file is SQLite, but not a ledger that this release can read."""


@dataclasses.dataclass
class Book:
    connection: sqlite3.Connection
    retention: int
    #: What to log once the transaction is on disk.
    notes: list[tuple[Record, str]] = dataclasses.field(default_factory=list)

    def records(self) -> dict[str, Record]:
        rows = self.connection.execute("SELECT record FROM devices ORDER BY address")
        return {record.address: record for record in map(_record, rows)}

    def get(self, address: str) -> Record | None:
        rows = self.connection.execute(
            "SELECT record FROM devices WHERE address = ?", (address,)
        )
        return next(map(_record, rows), None)

    def put(self, record: Record, note: str | None = None) -> None:
        """Store a record. With a note, the change also enters its history."""
        self.connection.execute(
            "REPLACE INTO devices VALUES (?, ?)", (record.address, record.to_json())
        )
        self._note(record, note)

    def _note(self, record: Record, note: str | None) -> None:
        if note:
            note = text.one_line(note)
            self.notes.append((record, note))
            event = {
                "time": time.time(),
                "address": record.address,
                "state": record.state.value,
                "server_uuid": record.server_uuid,
                "note": note,
            }
            self._append("events", record, event)

    def drives(self) -> list[Record]:
        """Return every drive, those that have left their slots included."""
        return [*self.records().values(), *self.departed()]

    def departed(self) -> list[Record]:
        return list(
            map(_record, self.connection.execute("SELECT record FROM departed"))
        )

    def drive_of(self, server_uuid: str, address: str) -> Record | None:
        """Return the drive that a server was given in that slot, wherever it is."""
        if (there := self.get(address)) and there.belongs_to(server_uuid, address):
            return there
        drives = self.drives()
        return next((d for d in drives if d.belongs_to(server_uuid, address)), None)

    def put_drive(self, record: Record, note: str | None = None) -> None:
        """Store a drive's record: in its slot if it is there, or else as departed."""
        there = self.get(record.address)
        if there and there.drive_id == record.drive_id:
            self.put(record, note)
            return
        self.connection.execute(
            "REPLACE INTO departed VALUES (?, ?)",
            (record.drive_id, record.changed(present=False).to_json()),
        )
        self._note(record, note)

    def forget_slot(self, address: str) -> None:
        self.connection.execute("DELETE FROM devices WHERE address = ?", (address,))

    def take_back(self, record: Record) -> None:
        self.connection.execute(
            "DELETE FROM departed WHERE drive = ?", (record.drive_id,)
        )

    def certify(self, record: Record, certificate: dict[str, Any]) -> None:
        self._append("certificates", record, certificate)

    def events(self, record: Record, limit: int) -> list[dict[str, Any]]:
        return self._latest("events", record, limit)

    def certificates(self, record: Record, limit: int) -> list[dict[str, Any]]:
        return self._latest("certificates", record, limit)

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

    @property
    def seal(self) -> int:
        """A number that changes with each of the service's writes."""
        return self._value("seal")

    def reseal(self) -> int:
        self._set("seal", secrets.randbits(62))
        return self.seal

    def _value(self, name: str) -> int:
        rows = self.connection.execute("SELECT value FROM host WHERE name = ?", (name,))
        return next((int(value) for (value,) in rows), 0)

    def _set(self, name: str, value: int) -> None:
        self.connection.execute("REPLACE INTO host VALUES (?, ?)", (name, value))

    def _append(self, table: str, record: Record, entry: dict[str, Any]) -> None:
        self.connection.execute(
            f"INSERT INTO {table} (address, serial, entry, drive) VALUES (?, ?, ?, ?)",
            (record.address, record.serial, json.dumps(entry), record.drive_id),
        )
        self.connection.execute(
            f"DELETE FROM {table} WHERE address = :address AND id <= ("
            f"SELECT id FROM {table} WHERE address = :address "
            "ORDER BY id DESC LIMIT 1 OFFSET :keep)",
            {"address": record.address, "keep": self.retention},
        )

    def _latest(self, table: str, record: Record, limit: int) -> list[dict[str, Any]]:
        """Newest first. A drive's entries follow it, and leave with it."""
        rows = self.connection.execute(
            f"SELECT entry FROM {table} WHERE drive = ? ORDER BY id DESC LIMIT ?",
            (record.drive_id, limit),
        )
        try:
            return [json.loads(entry) for (entry,) in rows]
        except (ValueError, TypeError) as error:
            raise Unreadable(f"a history entry is damaged: {error}") from error


# A pass reads the same rows several times, and most are as in the last pass.
@functools.lru_cache(maxsize=2048)
def _record(row: tuple[str]) -> Record:
    try:
        return Record.from_json(row[0])
    except (ValueError, TypeError, KeyError) as error:
        raise Unreadable(f"a device's record is damaged: {error!r}") from error
