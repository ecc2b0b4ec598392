"""The ledger's file: creating it, and atomic, durable access to it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
import contextlib
import os
import pathlib
import sqlite3
import tempfile
import threading

from oslo_log import log as logging

from nova_pcicare import errors
from nova_pcicare.devices.ledger import migration
from nova_pcicare.devices.ledger.host_key import HostKey
from nova_pcicare.devices.ledger.journal import Journal
from nova_pcicare.devices.ledger.tables import (
    FORMAT_VERSION,
    SCHEMA,
    Tables,
    Unreadable,
)
from nova_pcicare.devices.rules.drive import Drive
from nova_pcicare.devices.rules.states import State
from nova_pcicare.hardware import writer_lock

LOG = logging.getLogger(__name__)

BUSY_TIMEOUT = 5


class LedgerError(errors.PciCareError):
    """The ledger cannot be read or written. Nothing was changed."""


class Ledger:
    def __init__(self, state_dir: pathlib.Path, host: str, retention: int) -> None:
        self.path = state_dir / f"{host}.sqlite"
        self._host = host
        self._retention = retention
        self.key = HostKey(state_dir / f"{host}.key")
        #: Each is set after every writing transaction.
        self.watchers: list[threading.Event] = []
        #: Held while the reconciler runs, so that commands can tell.
        self.service_lock = writer_lock.path_for(state_dir, host, "service")
        self._on_replaced: Callable[[], None] | None = None
        self._stamp: int | None = None
        # SQLite waits for its own lock in C, which would stall every green thread.
        self._lock = threading.Lock()

    def own(self, on_replaced: Callable[[], None]) -> None:
        """Be its service, and hear when the file is not the one last written."""
        self._on_replaced = on_replaced
        self.key.may_create = True

    def create_if_missing(self) -> None:
        """Make the file appear whole, so that an empty one always means damage."""
        try:
            if self.path.exists():
                return
            self.path.parent.mkdir(mode=0o750, parents=True, exist_ok=True)
            # A journal left by a deleted ledger would be played into the new one.
            pathlib.Path(f"{self.path}-journal").unlink(missing_ok=True)
            with tempfile.NamedTemporaryFile(dir=self.path.parent) as draft:
                with contextlib.closing(sqlite3.connect(draft.name)) as connection:
                    connection.executescript(f"BEGIN; {SCHEMA} COMMIT;")
                os.chmod(draft.name, 0o640)
                os.link(draft.name, self.path)
        except (OSError, sqlite3.Error) as error:
            raise self._explain(error) from error
        LOG.info("Created the ledger %s.", self.path)

    def reading(self) -> contextlib.AbstractContextManager[Tables]:
        return self._transaction("DEFERRED")

    @contextlib.contextmanager
    def writing(self) -> Iterator[Tables]:
        with self._transaction("IMMEDIATE") as tables:
            yield tables
        for watcher in self.watchers:
            watcher.set()
        for drive, note in tables.notes:
            stuck = drive.state in (State.HELD, State.QUARANTINED, State.UNMANAGED)
            LOG.log(
                logging.WARNING if stuck or drive.attempt.failure else logging.INFO,
                "Device %s is %s: %s",
                drive.address,
                drive.state.value,
                note,
            )

    def swap(self, old: Drive, new: Drive, note: str | None = None) -> bool:
        """Store ``new`` unless someone has changed the drive since ``old``."""
        with self.writing() as tables:
            if tables.get(old.address) != old:
                return False
            tables.put(new, note)
        return True

    @contextlib.contextmanager
    def _transaction(self, kind: str) -> Iterator[Tables]:
        # A connection for each transaction notices a file that was deleted or
        # replaced, where a lasting one would go on writing to the old inode.
        try:
            with self._lock, contextlib.closing(self._connect()) as connection:
                # EXTRA also syncs the journal's removal, which is the commit.
                connection.execute("PRAGMA synchronous = EXTRA")
                connection.execute(f"BEGIN {kind}")
                with self._in_our_format(connection, kind) as current:
                    journal = Journal(current, self._host, self.key)
                    tables = Tables(current, self._retention, journal)
                    if self._on_replaced and tables.stamp != self._stamp:
                        self._stamp = tables.stamp
                        self._on_replaced()
                    yield tables
                    wrote = self._on_replaced and connection.total_changes
                    stamp = tables.restamp() if wrote else self._stamp
                connection.execute("COMMIT")
                self._stamp = stamp
        except (OSError, sqlite3.Error) as error:
            raise self._explain(error) from error

    @contextlib.contextmanager
    def _in_our_format(
        self, connection: sqlite3.Connection, kind: str
    ) -> Iterator[sqlite3.Connection]:
        """Migrate an older ledger. A reader migrates only a copy in memory."""
        if (version := self._format(connection)) == FORMAT_VERSION:
            yield connection
        elif kind == "DEFERRED":
            with contextlib.closing(sqlite3.connect(":memory:")) as copy:
                connection.backup(copy)
                migration.upgrade(copy, version, self._host)
                yield copy
        elif self._on_replaced or not writer_lock.is_held(self.service_lock):
            self._keep_for_downgrade(version)
            migration.upgrade(connection, version, self._host)
            yield connection
        else:
            raise LedgerError(
                "nova-compute still runs an earlier nova-pcicare, which could not "
                "read this request. Stop or restart it, and try again."
            )

    def _keep_for_downgrade(self, version: int) -> None:
        """Needs the write lock, and nothing written under it yet."""
        copy = self.path.with_name(f"{self.path.name}.format-{version}")
        # Root's command may have left one, and then failed.
        copy.unlink(missing_ok=True)
        copy.touch(0o640, exist_ok=False)
        # By SQLite, since closing a descriptor of our own would drop that lock.
        with (
            contextlib.closing(self._connect()) as source,
            contextlib.closing(sqlite3.connect(copy)) as target,
        ):
            source.backup(target)

    def _connect(self) -> sqlite3.Connection:
        return sqlite3.connect(
            f"{self.path.absolute().as_uri()}?mode=rw",
            uri=True,
            timeout=BUSY_TIMEOUT,
            isolation_level=None,
        )

    def _format(self, connection: sqlite3.Connection) -> int:
        (version,) = connection.execute("PRAGMA user_version").fetchone()
        if version > FORMAT_VERSION:
            raise LedgerError(
                f"The ledger {self.path} has format {version}, and this release "
                f"reads up to {FORMAT_VERSION}. Install the newer "
                "nova-pcicare that wrote it."
            )
        if version < 1:
            raise Unreadable("it is empty, or not a ledger")
        return int(version)

    def _explain(self, error: Exception) -> LedgerError:
        if isinstance(error, (OSError, sqlite3.OperationalError)):
            return LedgerError(
                f"The ledger {self.path} cannot be used: {error}. Check that it and "
                "its directory exist, are writable by nova's user and have free space."
            )
        return LedgerError(
            f"The ledger {self.path} is damaged: {error}. Move it out of state_dir. "
            "Free devices are then cleaned again. Reserved ones are held until "
            "'nova-pcicare device release'."
        )
