"""Measures how much of its erase_delay each device has served.

Only time in which the service runs is counted. A wall clock could count more,
but when it jumps forward it would erase data that was to be kept.
"""

from collections.abc import Callable
import dataclasses

from nova_pcicare.devices.rules.drive import Drive
from nova_pcicare.devices.rules.settings import Settings
from nova_pcicare.devices.rules.states import State

#: How much of a delay a restart may have to serve again.
SAVE_INTERVAL = 60


@dataclasses.dataclass
class Delays:
    settings: Settings
    clock: Callable[[], float]
    _began: dict[str, tuple[object, float]] = dataclasses.field(default_factory=dict)

    def served(self, drive: Drive) -> float:
        delay = self.settings.delay_for(drive)
        if drive.state is not State.DIRTY or not delay:
            self._began.pop(drive.address, None)
            return drive.delay_served
        wait = (drive.since, drive.cause, drive.give_back)
        if self._began.get(drive.address, (None, 0))[0] != wait:
            self._began[drive.address] = (wait, self.clock() - drive.delay_served)
        return min(self.clock() - self._began[drive.address][1], delay)

    def saved(self, drive: Drive) -> Drive:
        """Return the drive with its time served, if that is worth a write."""
        served = self.served(drive)
        over = served >= self.settings.delay_for(drive)
        if over or served - drive.delay_served >= SAVE_INTERVAL:
            return dataclasses.replace(drive, delay_served=served)
        return drive
