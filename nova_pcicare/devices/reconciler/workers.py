"""Runs slow work off the reconciler's thread: devices' tasks, and nova's reaper."""

from __future__ import annotations

from collections.abc import Callable, Collection
import dataclasses
import threading
import time

from oslo_log import log as logging

from nova_pcicare.devices.host import Host, Unreachable
from nova_pcicare.devices.ledger.database import LedgerError
from nova_pcicare.devices.reconciler.schedule import Schedule
from nova_pcicare.devices.reconciler.tasks import Task
from nova_pcicare.devices.rules.decision import Action
from nova_pcicare.devices.rules.drive import Drive
from nova_pcicare.devices.rules.settings import LONGEST_WAIT_FOR_HOST, Settings

LOG = logging.getLogger(__name__)

Spawn = Callable[[Callable[[], None]], None]


def spawn_daemon(function: Callable[[], None]) -> None:
    # An executor joins its threads at exit, so a hung drive would hang the stop.
    threading.Thread(target=function, name="pcicare", daemon=True).start()


@dataclasses.dataclass
class Workers:
    """Runs at most one task for each device."""

    settings: Settings
    schedule: Schedule
    clock: Callable[[], float]
    spawn: Spawn

    def __post_init__(self) -> None:
        self._working: dict[str, Task] = {}
        self._queued: set[str] = set()
        # Kept in memory only: after a restart, a failed clean is tried at once.
        self._retries: dict[str, tuple[int, float]] = {}

    def busy(self) -> dict[str, Task]:
        return self._working.copy()

    def has_room_for(self, address: str, action: Action) -> bool:
        """If there is none, the device is woken when there may be.

        Reading a seal takes a moment, and must not wait for hours of erasing.
        """
        self._queued.add(address)
        slow = sum(task.action is not Action.SEAL for task in self.busy().values())
        if action is not Action.SEAL and slow >= self.settings.max_concurrent_cleans:
            return False
        self._queued.discard(address)
        return True

    def start(self, task: Task) -> None:
        self._working[task.device.address] = task
        try:
            self.spawn(lambda: self._run(task))
        except RuntimeError:
            del self._working[task.device.address]
            raise

    def retry_in(self, address: str) -> float:
        _, at = self._retries.get(address, (0, 0))
        return at - self.clock()

    def forget_failures(self, address: str) -> None:
        self._retries.pop(address, None)

    def stop(self, timeout: float, only: Collection[str] | None = None) -> None:
        """Interrupt the work on all devices or on some, and wait for it to end."""
        deadline = time.monotonic() + timeout
        tasks = [w for at, w in self.busy().items() if only is None or at in only]
        for task in tasks:
            task.stopping.set()
        for task in tasks:
            task.ended.wait(max(deadline - time.monotonic(), 0))

    def _run(self, task: Task) -> None:
        address, failed = task.device.address, True
        try:
            failed = task.run()
        except LedgerError as error:
            LOG.error(
                "Device %s stays reserved, and will be retried. %s", address, error
            )
        except Exception:
            LOG.exception("Device %s stays reserved, and will be retried.", address)
        finally:
            if failed:
                count = self._retries.get(address, (0, 0))[0] + 1
                wait = self.settings.retry_wait(count)
                if task.host_at_fault:
                    wait = min(wait, LONGEST_WAIT_FOR_HOST)
                self._retries[address] = (count, self.clock() + wait)
            else:
                self.forget_failures(address)
            del self._working[address]
            task.ended.set()
            self.schedule.wake(address)
            if next_up := min(self._queued.copy(), default=None):
                self._queued.discard(next_up)
                self.schedule.wake(next_up)


@dataclasses.dataclass
class _Calls:
    server_uuid: str | None
    count: int = 0
    next_at: float = 0


@dataclasses.dataclass
class Reaper:
    """Calls nova's reaper for leftover guests, without waiting for it or nagging."""

    host: Host
    settings: Settings
    clock: Callable[[], float]
    spawn: Spawn
    _calls: dict[str, _Calls] = dataclasses.field(default_factory=dict)
    _running: bool = False

    def call_for(self, drive: Drive) -> None:
        """Nova hides a failure to reap, so a guest that stays gets further calls."""
        calls = self._calls.get(drive.address)
        if calls is None or calls.server_uuid != drive.server_uuid:
            calls = self._calls[drive.address] = _Calls(drive.server_uuid)
        if self._running or self.clock() < calls.next_at:
            return
        calls.count += 1
        calls.next_at = self.clock() + self.settings.retry_wait(calls.count)
        LOG.info(
            "Device %s is in the guest of deleted server %s. Running nova's clean-up.",
            drive.address,
            drive.server_uuid,
        )
        self._running = True
        self.spawn(self._reap)

    def _reap(self) -> None:
        try:
            self.host.reap()
        except Unreachable as error:
            LOG.warning(
                "Nova's clean-up of deleted instances failed; waiting for %s.", error
            )
        finally:
            self._running = False
