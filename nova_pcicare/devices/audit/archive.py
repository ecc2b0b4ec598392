"""One SQLite file with every host's journal, which outlives hosts and ledgers.

Entries are stored by their IDs and never replaced. So a new ledger is one more
chain, and a restored backup is a branch beside the one that was lost.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
import contextlib
import json
import os
import pathlib
import sqlite3
import time

from nova_pcicare import errors
from nova_pcicare.devices.audit import records
from nova_pcicare.devices.audit.records import Break, Stay
from nova_pcicare.devices.ledger import certificate, entries
from nova_pcicare.devices.ledger.journal import Link

BUSY_TIMEOUT = 30
#: A host that was last collected before this counts as silent.
STALE_HOURS = 24
_APPLICATION_ID, _FORMAT = 0x70636961, 2
_FORMAT_1 = (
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
    "PRAGMA user_version = 1",
)
#: ``{}`` is the database: a reader of format 1 makes these in a temporary one.
_ADDED_IN_2 = (
    f"CREATE TABLE {{}}.holdings ({', '.join(records.Holding._fields)})",
    "CREATE INDEX {}.holdings_by_host ON holdings (host)",
    "CREATE INDEX {}.holdings_by_data ON holdings (data)",
    "CREATE INDEX {}.holdings_by_server ON holdings (lower(server_uuid))",
    "CREATE INDEX {}.holdings_by_project ON holdings (lower(project_id))",
    "CREATE INDEX {}.holdings_by_serial ON holdings (lower(serial))",
    # ``asked`` is when nova last said who was on the host during it.
    f"CREATE TABLE {{}}.breaks ({', '.join(Break._fields)}, asked,"
    " UNIQUE (host, why, until))",
    f"CREATE TABLE {{}}.stays ({', '.join(Stay._fields)},"
    " PRIMARY KEY (server_uuid, host, since))",
    "CREATE INDEX {}.stays_by_project ON stays (project_id)",
    f"CREATE TABLE {{}}.gone ({', '.join(records.GoneDrive._fields)},"
    " PRIMARY KEY (host, address, serial))",
    "CREATE TABLE {}.listings (host TEXT PRIMARY KEY, heard TEXT, listing TEXT)",
)
_COLLECT_AGAIN = "What is on its drives now has yet to be collected."


class ArchiveError(errors.PciCareError):
    pass


@contextlib.contextmanager
def opened(
    path: pathlib.Path, create: bool = False, write: bool = False
) -> Iterator[Archive]:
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
            archive.require_format(create, create or write)
            yield archive
    except BrokenPipeError:
        raise
    except (OSError, sqlite3.Error) as error:
        raise ArchiveError(
            f"The archive {path} cannot be used: {error}. Name a file that 'audit "
            "collect' made, in a directory with free space that you may use."
        ) from error


class Archive(entries.Entries):
    #: It is of format 1, and has been opened only to be read.
    outdated = False

    def require_format(self, create: bool, write: bool) -> None:
        run = self.connection.execute
        with self.writing() if write else contextlib.nullcontext():
            if create and not run("SELECT 1 FROM sqlite_master").fetchone():
                for statement in _FORMAT_1:
                    run(statement)
            if run("PRAGMA application_id").fetchone() != (_APPLICATION_ID,):
                raise sqlite3.DatabaseError("it is not an archive")
            (version,) = run("PRAGMA user_version").fetchone()
            if version > _FORMAT:
                raise sqlite3.DatabaseError("a newer nova-pcicare wrote it")
            if version == 1:
                self._upgrade(lasting=write)

    def _upgrade(self, lasting: bool) -> None:
        run = self.connection.execute
        for statement in _ADDED_IN_2:
            run(statement.format("main" if lasting else "temp"))
        firsts = run("SELECT min(position) FROM journal GROUP BY chain").fetchall()
        for _, entry in self.each_at([position for (position,) in firsts]):
            self.add_break(records.beginning(entry["host"], entry["time"]))
        for when, host, kind, detail in self.findings():
            if kind in ("new-ledger", "fork", "missing", "altered"):
                self.add_break(Break(host, detail, until=when, had_tenants=True))
        gone = run("SELECT host FROM hosts WHERE NOT expected").fetchall()
        self._note_gone(host for (host,) in gone)
        self.outdated = not lasting
        if lasting:
            run("UPDATE hosts SET trouble = ?", (_COLLECT_AGAIN,))
            run(f"PRAGMA user_version = {_FORMAT}")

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
        query = "UPDATE hosts SET expected = 0 WHERE host = ? AND expected"
        with self.writing():
            run = self.connection.execute
            self._note_gone([host for host in hosts if run(query, (host,)).rowcount])

    def _note_gone(self, hosts: Iterable[str]) -> None:
        run = self.connection.execute
        for host in hosts:
            run(
                "INSERT OR IGNORE INTO gone SELECT host, address, "
                "coalesce(serial, ''), server_uuid, project_id, "
                "coalesce(data, 'waived') != 'waived', ?, NULL, NULL "
                "FROM holdings WHERE host = ? AND (present OR data IN (?, ?))",
                (now(), host, records.SERVER, records.UNKNOWN),
            )
            run("UPDATE holdings SET present = 0 WHERE host = ?", (host,))
            query = (
                "SELECT 1 FROM hosts WHERE host = ? "
                "AND coalesce(heard, trouble) NOT NULL"
            )
            if run(query, (host,)).fetchone():  # Or it never had such devices.
                self.add_break(Break(host, records.GONE, self.heard(host), now()))

    def heard(self, host: str) -> str:
        rows = self.connection.execute("SELECT heard FROM hosts WHERE host = ?", [host])
        return next((heard or "" for (heard,) in rows), "")

    def holdings(self, where: str, *values: object) -> list[records.Holding]:
        rows = self.connection.execute(f"SELECT * FROM holdings WHERE {where}", values)
        return list(map(records.Holding._make, rows))

    def add_holdings(self, holdings: Iterable[records.Holding]) -> None:
        marks = ", ".join("?" * len(records.Holding._fields))
        self.connection.executemany(f"INSERT INTO holdings VALUES ({marks})", holdings)

    def add_break(self, gap: Break) -> None:
        self.connection.execute(
            "INSERT OR IGNORE INTO breaks VALUES (?, ?, ?, ?, ?, ?, ?, NULL)", gap
        )

    def note_silence(self, host: str, why: str) -> None:
        self.connection.execute(
            "UPDATE hosts SET trouble = ?, expected = 1 WHERE host = ?", (why, host)
        )

    def hosts(self) -> list[str]:
        rows = self.connection.execute(
            "SELECT host FROM hosts UNION SELECT host FROM keys "
            "UNION SELECT host FROM gone"
        )
        return [host for (host,) in rows]

    def silent(self) -> dict[str, str]:
        """Say why the archive may lack each such host's latest records."""
        recent = certificate.timestamp(time.time() - STALE_HOURS * 3600)
        rows = self.connection.execute(
            "SELECT host, heard, coalesce(trouble, ?) AS why FROM hosts "
            "WHERE expected AND (why NOT NULL OR coalesce(heard, '') < ?)",
            (_COLLECT_AGAIN if self.outdated else None, recent),
        )
        return {
            host: f"Last collected: {heard or 'never'}. {trouble or ''}".strip()
            for host, heard, trouble in rows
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


def now() -> str:
    return certificate.timestamp(time.time())
