"""The thread that polls Ironic: its pace, and what it logs in an outage."""

from __future__ import annotations

from collections.abc import Callable
import threading
import time

from keystoneauth1 import exceptions as keystone_errors
from oslo_log import log as logging

from nova_pcicare import text
from nova_pcicare.boundary.placement import PlacementError
from nova_pcicare.ironic import reservations
from nova_pcicare.ironic.reader import Answer, NoAnswer

LOG = logging.getLogger(__name__)

STOP_TIMEOUT = 3
#: Seconds without a change after which polls slow down.
IDLE_AFTER = 30

#: Whether a poll may go on acting on its answer. The rest waits for the next.
InTime = Callable[[Answer], bool]


class Poller:
    def __init__(
        self, poll: Callable[[InTime], bool], interval: float, idle_interval: float
    ) -> None:
        """``poll`` returns whether it found a change."""
        self._poll = poll
        self._interval = interval
        self._idle_interval = max(interval, idle_interval)
        self._thread = threading.Thread(
            target=self._run, name="pcicare-ironic", daemon=True
        )
        self._stopping = threading.Event()
        self._changed_at = time.monotonic()
        self._trouble: str | None = None
        #: Wall-clock time, for people.
        self.succeeded_at: float | None = None

    def start(self) -> None:
        """The first poll is complete when this returns, however long it takes."""
        if self._thread.ident is None:
            self._attempt(lambda answer: True)
            self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        if self._thread.is_alive():
            self._thread.join(STOP_TIMEOUT)

    def poll(self, in_time: InTime | None = None) -> None:
        if self._poll(in_time or self._in_time):
            self._changed_at = time.monotonic()

    @property
    def interval(self) -> float:
        idle = time.monotonic() - self._changed_at >= IDLE_AFTER
        return self._idle_interval if idle else self._interval

    def _in_time(self, answer: Answer) -> bool:
        return reservations.is_fresh(answer) and not self._stopping.is_set()

    def _run(self) -> None:
        pause = self._interval
        while not self._stopping.wait(pause):
            started = time.monotonic()
            self._attempt(self._in_time)
            # However slow Ironic is, leave it some rest.
            spent = time.monotonic() - started
            pause = max(self.interval - spent, self.interval / 4)

    def _attempt(self, in_time: InTime) -> None:
        try:
            self.poll(in_time)
        except NoAnswer as error:
            self._report("Ironic", error)
        except (keystone_errors.ClientException, PlacementError) as error:
            self._report("placement", error)
        except Exception:
            LOG.exception("A poll of Ironic's nodes failed. It will be repeated.")
        else:
            self.succeeded_at = time.time()
            self._report(None)

    def _report(self, service: str | None, error: Exception | None = None) -> None:
        if service and service != self._trouble:
            LOG.warning(
                "Nodes stay as they are in placement until %s answers: %s",
                service,
                text.one_line(error),
            )
        elif self._trouble and not service:
            LOG.info("Polling has resumed: %s is reachable again.", self._trouble)
        self._trouble = service
