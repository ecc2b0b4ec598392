"""Brings an older ledger to the current format, inside the caller's transaction."""

import collections
import contextlib
import json
import sqlite3
from typing import Any

from nova_pcicare.devices import traits
from nova_pcicare.devices.ledger import earlier_history, flat_records, serialiser
from nova_pcicare.devices.ledger.journal import Journal
from nova_pcicare.devices.ledger.tables import (
    ADDED_IN_3,
    ADDED_IN_7,
    FORMAT_VERSION,
    Unreadable,
)

_HISTORIES = ("events", "certificates")


def upgrade(connection: sqlite3.Connection, version: int, host: str) -> None:
    try:
        if version == 1:
            _from_format_1(connection)
        if version <= 2:
            _from_format_2(connection)
        if version <= 3:
            _from_format_3(connection)
        # Formats 5 and 6 only add fields, whose defaults hold for older records.
        _from_format_6(connection)
        connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
        if version <= 2:
            earlier_history.import_into(Journal(connection, host, key=None))
    except (ValueError, TypeError, KeyError) as error:
        raise Unreadable(f"a device's record is damaged: {error!r}") from error


def _from_format_6(connection: sqlite3.Connection) -> None:
    """The names of held drives that were yet to be found were in another's hold."""
    connection.execute(ADDED_IN_7)
    for table in ("devices", "departed"):
        rows = connection.execute(f"SELECT rowid, record FROM {table}").fetchall()
        for row, text in rows:
            drive = json.loads(text)
            hold = drive["hold"] or {}
            for name in (hold.pop("named", None) or "").split():
                connection.execute("REPLACE INTO awaited VALUES (?)", (name,))
            connection.execute(
                f"UPDATE {table} SET record = ? WHERE rowid = ?",
                (json.dumps(drive), row),
            )


def _from_format_3(connection: sqlite3.Connection) -> None:
    for table in ("devices", "departed"):
        rows = connection.execute(f"SELECT rowid, record FROM {table}").fetchall()
        for row, text in rows:
            flat = {"intact": False} | json.loads(text)
            drive = flat_records.drive_of(flat, _last_proof(connection, flat))
            connection.execute(
                f"UPDATE {table} SET record = ? WHERE rowid = ?",
                (serialiser.dumps(drive), row),
            )


def _last_proof(connection: sqlite3.Connection, flat: dict[str, Any]) -> Any:
    rows = connection.execute(
        "SELECT entry FROM certificates WHERE drive = ? ORDER BY id DESC LIMIT 1",
        (flat["drive_id"],),
    )
    # A damaged certificate must not keep the whole ledger from opening.
    with contextlib.suppress(ValueError, TypeError):
        return next((dict(json.loads(text)) for (text,) in rows), None)


def _from_format_2(connection: sqlite3.Connection) -> None:
    for statement in ADDED_IN_3:
        connection.execute(statement)
    for row, text in connection.execute("SELECT rowid, record FROM devices").fetchall():
        drive = json.loads(text)
        # Of a released drive, format 2 does not say whether an erase has begun.
        suspect = drive["hold"] and not drive["hold_requested"]
        drive["intact"] = drive["state"] == "in-use" and not suspect
        connection.execute(
            "UPDATE devices SET record = ? WHERE rowid = ?", (json.dumps(drive), row)
        )


def _from_format_1(connection: sqlite3.Connection) -> None:
    """Give each drive an id, and say in which slot its server has it."""
    connection.execute("ALTER TABLE departed RENAME COLUMN serial TO drive")
    for table in _HISTORIES:
        connection.execute(f"ALTER TABLE {table} ADD COLUMN drive TEXT")
    drives = [*_add_fields(connection, "devices"), *_add_fields(connection, "departed")]
    for table in _HISTORIES:
        _share_out(connection, table, drives)
        connection.execute(f"DROP INDEX {table}_by_serial")
        connection.execute(f"CREATE INDEX {table}_by_drive ON {table} (drive, id)")


def _add_fields(connection: sqlite3.Connection, table: str) -> list[dict[str, Any]]:
    drives = []
    for row, text in connection.execute(
        f"SELECT rowid, record FROM {table}"
    ).fetchall():
        drive = json.loads(text)
        drive |= {
            "drive_id": f"{table}-{row}",
            "claimed_at": drive["address"] if drive["state"] == "in-use" else None,
            "shown": [traits.HELD] if drive["hold"] else [],
            "claimants": [],
        }
        connection.execute(
            f"UPDATE {table} SET record = ? WHERE rowid = ?", (json.dumps(drive), row)
        )
        if table == "departed":
            connection.execute(
                "UPDATE departed SET drive = ? WHERE rowid = ?",
                (drive["drive_id"], row),
            )
        drives.append(drive)
    return drives


def _share_out(
    connection: sqlite3.Connection, table: str, drives: list[dict[str, Any]]
) -> None:
    """Give each entry to its drive. Of equal serial numbers, the address decides."""
    counts = collections.Counter(drive["serial"] for drive in drives)
    for drive in drives:
        connection.execute(
            f"UPDATE {table} SET drive = :drive_id "
            "WHERE serial = :serial AND (:only_one OR address = :address)",
            drive | {"only_one": counts[drive["serial"]] == 1},
        )
    # An entry from before a drive's serial number was read is of the next drive
    # that was named at its address.
    connection.execute(
        f"UPDATE {table} SET drive = (SELECT later.drive FROM {table} AS later "
        f"WHERE later.address = {table}.address AND later.id > {table}.id "
        "AND later.serial IS NOT NULL ORDER BY later.id LIMIT 1) WHERE serial IS NULL"
    )
    for drive in drives:
        connection.execute(
            f"UPDATE {table} SET drive = :drive_id "
            "WHERE address = :address AND serial IS NULL AND drive IS NULL",
            drive,
        )
