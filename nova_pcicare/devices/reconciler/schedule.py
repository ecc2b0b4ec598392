"""When each device is looked at next. All times are monotonic."""

from collections.abc import Callable, Iterable
import math
import threading

SOONEST = 0.05
#: The longest gap while a device waits for something.
LATEST = 10
#: The gap for a device with nothing to wait for, in case a hook missed an event.
SETTLED = 60


class Schedule:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._due: dict[str, float] = {}
        self._woken: dict[str, float] = {}
        self._lock = threading.Lock()
        self.alarm = threading.Event()

    def wake(self, address: str) -> None:
        with self._lock:
            self._due[address] = self._woken[address] = self._clock()
        self.alarm.set()

    def wake_all(self) -> None:
        with self._lock:
            self._due = dict.fromkeys(self._due, self._clock())
        self.alarm.set()

    def take_due(self) -> set[str]:
        """Return the devices to look at now, each to be deferred afterwards."""
        with self._lock:
            now = self._clock()
            due = {address for address, at in self._due.items() if at <= now}
            self._due.update(dict.fromkeys(due, math.inf))
        return due

    def defer(
        self, addresses: Iterable[str], settled: bool = False, at_most: float = math.inf
    ) -> None:
        """Look again later: soon after an event, then ever more rarely."""
        with self._lock:
            now = self._clock()
            for address in addresses:
                waited = now - self._woken.get(address, now)
                gap = SETTLED if settled else min(max(waited / 10, SOONEST), LATEST)
                if gap >= LATEST:
                    # On a common beat, so that one listing of domains serves all.
                    gap -= now % gap
                # A wake-up that came meanwhile stands.
                self._due[address] = min(self._due[address], now + min(gap, at_most))

    def time_to_next(self) -> float:
        with self._lock:
            return min(self._due.values(), default=math.inf) - self._clock()
