"""Tells oslo.messaging what happens. docs/monitoring.md gives the payloads."""

from collections.abc import Mapping, Sequence
import functools
import queue
import threading
from typing import Any

from nova import rpc
from oslo_log import log as logging
import oslo_messaging

from nova_pcicare.devices.observer import Listener, Observer
from nova_pcicare.devices.rules.events import Entry, Event
from nova_pcicare.devices.rules.record import Record

LOG = logging.getLogger(__name__)

PAYLOAD_VERSION = "1.1"
BACKLOG = 1000
_FLUSH_TIMEOUT = 1
_PRIORITIES = {
    Event.HELD: "info",
    Event.LIFTED: "info",
    Event.TRUSTED: "warn",
    Event.QUARANTINED: "error",
    Event.GIVEN_BACK: "info",
    Event.DEPARTED: "warn",
    Event.RETURNED: "info",
    Event.RETIRED: "info",
}
_IN_EVERY_PAYLOAD = (
    *("host", "address", "provider_uuid", "serial", "state", "cleaner"),
    *("server_uuid", "project_id"),
)


class CustodyNotifications(Listener):
    """Of holds, trusts, quarantines and departures, whoever recorded them."""

    name = "notifications"

    def __init__(self, host: str, context: Any) -> None:
        self._host = host
        self._context = context

    @functools.cached_property
    def _notifier(self) -> Any:
        return _new_notifier(self._host)

    def wants(self, entry: Entry) -> bool:
        return entry["event"] in _PRIORITIES

    def tell(self, entry: Entry, servers: Sequence[str]) -> None:
        payload = {name: entry[name] for name in _IN_EVERY_PAYLOAD}
        payload |= {"version": PAYLOAD_VERSION, "reason": entry.get("reason")}
        send = getattr(self._notifier, _PRIORITIES[entry["event"]])
        kind = f"pcicare.device.{entry['event']}"
        send(self._context, kind, payload | {"record": entry})


class Notifications(Observer):
    """Of cleans. Sends from a thread of its own, since a broker that is down blocks."""

    task = "send notifications of cleans"

    def __init__(self, host: str, context: Any) -> None:
        self._host = host
        self._context = context
        self._backlog: queue.Queue[tuple[str, dict[str, Any]] | None] = queue.Queue()
        self._sender = threading.Thread(target=self._send_all, daemon=True)
        self._starting = threading.Lock()

    def clean_started(self, record: Record) -> None:
        self._enqueue("start", record)

    def clean_ended(self, record: Record, certificate: Mapping[str, Any]) -> None:
        self._enqueue("end", record, certificate=dict(certificate))

    def clean_failed(self, record: Record, reason: str) -> None:
        self._enqueue("error", record, reason=reason)

    def close(self) -> None:
        self._backlog.put(None)
        if self._sender.is_alive():
            self._sender.join(_FLUSH_TIMEOUT)

    def _enqueue(self, phase: str, record: Record, **extra: Any) -> None:
        if self._backlog.qsize() >= BACKLOG:
            LOG.warning(
                "The notification queue is full. Dropped one for %s.", record.address
            )
            return
        payload = {
            "version": PAYLOAD_VERSION,
            "host": self._host,
            "address": record.address,
            "provider_uuid": record.provider_uuid,
            "serial": record.serial,
            "state": record.state.value,
            "cleaner": record.cleaner,
            "server_uuid": record.server_uuid,
            "project_id": record.project_id,
        }
        self._backlog.put((phase, payload | extra))
        with self._starting:
            if self._sender.ident is None:
                self._sender.start()

    def _send_all(self) -> None:
        notifier = _new_notifier(self._host)
        for phase, payload in iter(self._backlog.get, None):
            send = notifier.error if phase == "error" else notifier.info
            try:
                send(self._context, f"pcicare.device.clean.{phase}", payload)
            except Exception:
                LOG.exception("Lost a notification of %s.", payload["address"])


def _new_notifier(host: str) -> Any:
    # Not one of nova's notifiers, which notification_format can silence.
    return oslo_messaging.Notifier(
        rpc.NOTIFICATION_TRANSPORT,
        publisher_id=f"nova-pcicare:{host}",
        serializer=rpc.RequestContextSerializer(None),
    )
