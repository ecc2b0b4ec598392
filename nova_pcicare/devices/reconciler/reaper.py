"""Calls nova's reaper for leftover guests, without waiting for it or nagging."""

from collections.abc import Callable
import dataclasses

from oslo_log import log as logging

from nova_pcicare.devices.host import Host, Unreachable
from nova_pcicare.devices.reconciler.workers import Spawn
from nova_pcicare.devices.rules.record import Record
from nova_pcicare.devices.rules.settings import Settings

LOG = logging.getLogger(__name__)


@dataclasses.dataclass
class _Calls:
    server_uuid: str | None
    count: int = 0
    next_at: float = 0


@dataclasses.dataclass
class Reaper:
    host: Host
    settings: Settings
    clock: Callable[[], float]
    spawn: Spawn
    _calls: dict[str, _Calls] = dataclasses.field(default_factory=dict)
    _running: bool = False

    def call_for(self, record: Record) -> None:
        """Nova hides a failure to reap, so a guest that stays gets further calls."""
        calls = self._calls.get(record.address)
        if calls is None or calls.server_uuid != record.server_uuid:
            calls = self._calls[record.address] = _Calls(record.server_uuid)
        if self._running or self.clock() < calls.next_at:
            return
        calls.count += 1
        calls.next_at = self.clock() + self.settings.retry_wait(calls.count)
        LOG.info(
            "Device %s is in the guest of deleted server %s. Running nova's clean-up.",
            record.address,
            record.server_uuid,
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
