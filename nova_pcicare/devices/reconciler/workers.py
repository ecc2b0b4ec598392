"""Runs slow work off the reconciler's thread, one piece for each device."""

from collections.abc import Callable, Collection
import threading
import time

from oslo_log import log as logging

from nova_pcicare.devices.ledger.database import LedgerError
from nova_pcicare.devices.reconciler.schedule import Schedule
from nova_pcicare.devices.reconciler.tasks import Task
from nova_pcicare.devices.rules.settings import LONGEST_WAIT_FOR_HOST, Settings

LOG = logging.getLogger(__name__)

Spawn = Callable[[Callable[[], None]], None]


def spawn_daemon(function: Callable[[], None]) -> None:
    # An executor joins its threads at exit, so a hung drive would hang the stop.
    threading.Thread(target=function, name="pcicare", daemon=True).start()


class Workers:
    def __init__(
        self,
        settings: Settings,
        schedule: Schedule,
        clock: Callable[[], float],
        spawn: Spawn,
    ) -> None:
        self._settings = settings
        self._schedule = schedule
        self._clock = clock
        self._spawn = spawn
        self._working: dict[str, Task] = {}
        self._queued: set[str] = set()
        # Kept in memory only: after a restart, a failed clean is tried at once.
        self._setbacks: dict[str, tuple[int, float]] = {}

    def busy(self) -> dict[str, Task]:
        return self._working.copy()

    def has_room_for(self, address: str) -> bool:
        """If there is none, the device is woken when there may be."""
        self._queued.add(address)
        if len(self._working) >= self._settings.max_concurrent_cleans:
            return False
        self._queued.discard(address)
        return True

    def start(self, task: Task) -> None:
        self._working[task.device.address] = task
        try:
            self._spawn(lambda: self._run(task))
        except RuntimeError:
            del self._working[task.device.address]
            raise

    def retry_in(self, address: str) -> float:
        _, at = self._setbacks.get(address, (0, 0))
        return at - self._clock()

    def forget_failures(self, address: str) -> None:
        self._setbacks.pop(address, None)

    def stop(self, timeout: float, only: Collection[str] | None = None) -> None:
        """Interrupt the work on all devices or on some, and wait for it to end."""
        deadline = time.monotonic() + timeout
        tasks = [w for at, w in self.busy().items() if only is None or at in only]
        for task in tasks:
            task.stopping.set()
        for task in tasks:
            task.ended.wait(max(deadline - time.monotonic(), 0))

    def _run(self, task: Task) -> None:
        address, setback = task.device.address, True
        try:
            setback = task.run()
        except LedgerError as error:
            LOG.error(
                "Device %s stays reserved, and will be retried. %s", address, error
            )
        except Exception:
            LOG.exception("Device %s stays reserved, and will be retried.", address)
        finally:
            if setback:
                count = self._setbacks.get(address, (0, 0))[0] + 1
                wait = self._settings.retry_wait(count)
                if task.host_at_fault:
                    wait = min(wait, LONGEST_WAIT_FOR_HOST)
                self._setbacks[address] = (count, self._clock() + wait)
            else:
                self.forget_failures(address)
            del self._working[address]
            task.ended.set()
            self._schedule.wake(address)
            if next_up := min(self._queued.copy(), default=None):
                self._queued.discard(next_up)
                self._schedule.wake(next_up)
