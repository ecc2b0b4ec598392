"""The reconciler's thread."""

from __future__ import annotations

import contextlib
import dataclasses
import threading
import time
import traceback

from oslo_log import log as logging

from nova_pcicare.devices.host import Unreachable
from nova_pcicare.devices.ledger.database import Ledger, LedgerError
from nova_pcicare.devices.reconciler.schedule import LATEST, SETTLED, Schedule
from nova_pcicare.devices.reconciler.steps import Reconciler
from nova_pcicare.devices.reconciler.workers import Workers
from nova_pcicare.hardware import writer_lock

LOG = logging.getLogger(__name__)

#: How soon an operator's request, or a change in the ledger's health, is seen.
WATCH_INTERVAL = 0.25
#: How soon a drive that was pulled, swapped or put back is seen.
HARDWARE_INTERVAL = 3
STOP_TIMEOUT = 3


@dataclasses.dataclass
class Loop:
    reconciler: Reconciler
    ledger: Ledger
    schedule: Schedule
    workers: Workers

    def __post_init__(self) -> None:
        self._thread = threading.Thread(target=self._run, name="pcicare", daemon=True)
        self._stopping = threading.Event()
        self._requests: int | str | None = None
        #: What was last logged of the poll and of the pass, until each succeeds.
        self._troubles: dict[str, object] = {}
        self._last_pass = 0.0
        #: Wall-clock time, for people.
        self.succeeded_at: float | None = None
        self._failures = 0
        self._last_poll = 0.0
        self._service_lock = contextlib.ExitStack()
        self._announced = False

    def start(self) -> None:
        if self._thread.ident is None and not self._stopping.is_set():
            self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        self.schedule.alarm.set()
        # First, since a pass that is under way may still start a worker.
        if self._thread.is_alive():
            self._thread.join(STOP_TIMEOUT)
        self.workers.stop(STOP_TIMEOUT)

    def _announce(self) -> None:
        """Take the service lock. The ledger reports an unusable state directory."""
        with contextlib.suppress(OSError):
            path = self.ledger.service_lock
            self._service_lock.enter_context(writer_lock.writing(path))
            self._announced = True

    def _poll_hardware(self) -> None:
        self._last_poll = time.monotonic()
        try:
            self.reconciler.watch_hardware()
        except Exception as error:
            self._report(
                "poll", "The devices could not be polled. They will be again.", error
            )
        else:
            self._troubles.pop("poll", None)

    def _run(self) -> None:
        with self._service_lock:
            while not self._stopping.is_set():
                self.schedule.alarm.clear()
                if not self._announced:
                    self._announce()
                if time.monotonic() - self._last_poll >= HARDWARE_INTERVAL:
                    self._poll_hardware()
                if self._wanted():
                    self._pass()
                # Under eventlet, a pass that never had to wait has not yielded.
                time.sleep(0)
                due_in = max(self.schedule.time_to_next(), 0)
                self.schedule.alarm.wait(min(due_in, WATCH_INTERVAL))

    def _wanted(self) -> bool:
        requests: int | str
        try:
            with self.ledger.reading() as tables:
                requests = tables.requests
        except LedgerError as error:
            requests = str(error)
        if requests != self._requests:
            self._requests = requests
            self.schedule.wake_all()
            return True
        # No device is on the schedule after a bad start, or once all have left.
        gap = min(self._failures, LATEST) or 2 * SETTLED
        overdue = time.monotonic() - self._last_pass > gap
        return self.schedule.time_to_next() <= 0 or overdue

    def _pass(self) -> None:
        self._last_pass = time.monotonic()
        self._failures += 1
        try:
            self.reconciler.run_pass()
        except LedgerError as error:
            self._report(
                "pass", f"{error} Until then devices stay reserved and unerased."
            )
        except Unreachable as error:
            self._report("pass", f"One-time-use devices wait for {error}.")
        except Exception as error:
            self._report(
                "pass", "A pass over the devices failed. It will be repeated.", error
            )
            self._stopping.wait(1)
        else:
            self._troubles.pop("pass", None)
            self._failures, self.succeeded_at = 0, time.time()

    def _report(self, task: str, message: str, bug: Exception | None = None) -> None:
        # Not by an exception's text, in which a request id can differ at each retry.
        trouble = message, type(bug), bug and traceback.format_tb(bug.__traceback__)
        if trouble != self._troubles.get(task):
            LOG.error("%s", message, exc_info=bug)
        self._troubles[task] = trouble
