"""The ledger's tables, as seen from inside one transaction."""

import dataclasses
import json
import sqlite3
import time
from typing import Any

from nova_pcicare import text
from nova_pcicare.devices.record import Record

FORMAT_VERSION = 1
SCHEMA = f"""
CREATE TABLE devices (address TEXT PRIMARY KEY, record TEXT NOT NULL);
CREATE TABLE departed (serial TEXT PRIMARY KEY, record TEXT NOT NULL);
CREATE TABLE events (
    id INTEGER PRIMARY KEY, address TEXT NOT NULL, serial TEXT, entry TEXT NOT NULL);
CREATE TABLE certificates (
    id INTEGER PRIMARY KEY, address TEXT NOT NULL, serial TEXT, entry TEXT NOT NULL);
CREATE TABLE host (name TEXT PRIMARY KEY, value INTEGER NOT NULL);
CREATE INDEX events_by_address ON events (address, id);
CREATE INDEX events_by_serial ON events (serial, id);
CREATE INDEX certificates_by_address ON certificates (address, id);
CREATE INDEX certificates_by_serial ON certificates (serial, id);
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

    def depart(self, record: Record) -> None:
        """Free a drive's address, and remember the drive by its serial number."""
        self.connection.execute(
            "DELETE FROM devices WHERE address = ?", (record.address,)
        )
        self.connection.execute(
            "REPLACE INTO departed VALUES (?, ?)",
            (record.serial, record.changed(present=False).to_json()),
        )

    def departed(self) -> list[Record]:
        return list(
            map(_record, self.connection.execute("SELECT record FROM departed"))
        )

    def take_back(self, serial: str) -> Record | None:
        rows = self.connection.execute(
            "SELECT record FROM departed WHERE serial = ?", (serial,)
        )
        record = next(map(_record, rows), None)
        if record:
            self.connection.execute("DELETE FROM departed WHERE serial = ?", (serial,))
        return record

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

    def _value(self, name: str) -> int:
        rows = self.connection.execute("SELECT value FROM host WHERE name = ?", (name,))
        return next((int(value) for (value,) in rows), 0)

    def _set(self, name: str, value: int) -> None:
        self.connection.execute("REPLACE INTO host VALUES (?, ?)", (name, value))

    def _append(self, table: str, record: Record, entry: dict[str, Any]) -> None:
        self.connection.execute(
            f"INSERT INTO {table} (address, serial, entry) VALUES (?, ?, ?)",
            (record.address, record.serial, json.dumps(entry)),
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
            f"SELECT entry FROM {table} WHERE serial = :serial "
            "OR (address = :address AND serial IS NULL) ORDER BY id DESC LIMIT :limit",
            {"address": record.address, "serial": record.serial, "limit": limit},
        )
        try:
            return [json.loads(entry) for (entry,) in rows]
        except (ValueError, TypeError) as error:
            raise Unreadable(f"a history entry is damaged: {error}") from error


def _record(row: tuple[str]) -> Record:
    try:
        return Record.from_json(row[0])
    except (ValueError, TypeError, KeyError) as error:
        raise Unreadable(f"a device's record is damaged: {error!r}") from error
