"""Passes the journal's new entries to one listener, from a thread of its own.

Its place is kept in the ledger. So an entry that a command wrote while the service
was down, or that met an outage, is passed on later, and after a crash perhaps twice.
"""

from __future__ import annotations

import json
import threading

from oslo_log import log as logging

from nova_pcicare.devices.host import Unreachable
from nova_pcicare.devices.ledger.database import Ledger, LedgerError
from nova_pcicare.devices.ledger.journal import Link, Row
from nova_pcicare.devices.nicety import Nicety
from nova_pcicare.devices.observer import Listener
from nova_pcicare.devices.rules.events import Event

LOG = logging.getLogger(__name__)

BATCH = 100
FIRST_RETRY, LONGEST_RETRY = 1, 60
STOP_TIMEOUT = 1
#: A drive's return is a burst of writes, which must not queue behind a listener's.
GATHER = 0.25


class Follower:
    def __init__(self, ledger: Ledger, listener: Listener) -> None:
        self._ledger, self._listener = ledger, listener
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._stopping = threading.Event()
        self._nicety = Nicety(f"pass on the {listener.name}")
        # A command's request is followed by a pass, which sets this too.
        self._written = threading.Event()
        ledger.watchers.append(self._written)

    def start(self) -> None:
        if self._thread.ident is None and not self._stopping.is_set():
            with self._nicety:
                self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        self._written.set()
        if self._thread.is_alive():
            self._thread.join(STOP_TIMEOUT)

    def _run(self) -> None:
        pause = FIRST_RETRY
        while not self._stopping.is_set():
            self._written.clear()
            with self._nicety:
                self._pass_on()
            if self._nicety.failing:
                self._stopping.wait(pause)
                pause = min(pause * 2, LONGEST_RETRY)
            else:
                pause = FIRST_RETRY
                if not self._stopping.is_set():
                    self._written.wait()
                    self._stopping.wait(GATHER)

    def _pass_on(self) -> None:
        name = self._listener.name
        with self._ledger.reading() as tables:
            rows = tables.journal.after(tables.cursor(name), BATCH)
        done: Link | None = None
        # Saving the place costs a sync, so not for a few entries that were skipped.
        worth_saving = len(rows) == BATCH
        try:
            for row in rows:
                if self._stopping.is_set():
                    break
                worth_saving |= self._tell(row)
                done = row.link
        finally:
            if done and worth_saving:
                with self._ledger.writing() as tables:
                    tables.advance(name, done)

    def _tell(self, row: Row) -> bool:
        """Return whether there was anything to tell."""
        try:
            entry = json.loads(row.text)
            if entry.get("imported") or not self._listener.wants(entry):
                return False
            servers = [entry["server_uuid"]] if entry["server_uuid"] else []
            if entry["event"] == Event.ERASED:
                with self._ledger.reading() as tables:
                    servers = tables.journal.erased_with(entry)
            self._listener.tell(entry, servers)
        except (LedgerError, Unreachable):
            raise
        except Exception:
            name = self._listener.name
            LOG.exception("Record %s is left out of the %s.", row.link.id, name)
        return True
