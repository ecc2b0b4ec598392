"""Measures how much of its erase_delay each device has served.

Only time in which the service runs is counted. A wall clock could count more,
but when it jumps forward it would erase data that was to be kept.
"""

from collections.abc import Callable
import dataclasses

from nova_pcicare.devices.rules.record import Record
from nova_pcicare.devices.rules.settings import Settings
from nova_pcicare.devices.rules.states import State

#: How much of a delay a restart may have to serve again.
SAVE_INTERVAL = 60


@dataclasses.dataclass
class Delays:
    settings: Settings
    clock: Callable[[], float]
    _began: dict[str, tuple[object, float]] = dataclasses.field(default_factory=dict)

    def served(self, record: Record) -> float:
        delay = self.settings.delay_for(record)
        if record.state is not State.DIRTY or not delay:
            self._began.pop(record.address, None)
            return record.delay_served
        spell = (record.since, record.cause, record.given_back)
        if self._began.get(record.address, (None, 0))[0] != spell:
            self._began[record.address] = (spell, self.clock() - record.delay_served)
        return min(self.clock() - self._began[record.address][1], delay)

    def saved(self, record: Record) -> Record:
        """Return the record with its time served, if that is worth a write."""
        served = self.served(record)
        over = served >= self.settings.delay_for(record)
        if over or served - record.delay_served >= SAVE_INTERVAL:
            return record.changed(delay_served=served)
        return record
