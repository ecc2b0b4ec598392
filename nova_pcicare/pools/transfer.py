"""Moves disk allocations between providers, with no moment unallocated."""

from collections.abc import Callable, Iterable
import threading

from nova_pcicare.boundary.placement import Conflict, retry_conflicts
from nova_pcicare.pools.consumers import Consumer
from nova_pcicare.pools.placement import Placement

#: Consumers in one request. A longer transaction would keep losing to boots.
BATCH = 50

Change = Callable[[Consumer], Consumer]


class Transfer:
    def __init__(self, placement: Placement) -> None:
        self._placement = placement
        #: Nova fails a confirm or a revert if its consumer changes under it.
        self.lock = threading.RLock()

    def run(self, consumers: Iterable[Consumer], change: Change) -> None:
        waiting = [consumer for consumer in consumers if change(consumer) != consumer]
        for start in range(0, len(waiting), BATCH):
            with self.lock:
                self._write(waiting[start : start + BATCH], change)

    @retry_conflicts
    def _write(self, batch: list[Consumer], change: Change) -> None:
        changed = [change(old) for old in batch if change(old) != old]
        try:
            if changed:
                self._placement.write(*changed)
        except Conflict:
            batch[:] = [self._placement.consumer(old.uuid) for old in changed]
            raise
