"""Tells oslo.messaging of each clean. docs/monitoring.md gives the payload."""

from collections.abc import Mapping
import queue
import threading
from typing import Any

from nova import rpc
from oslo_log import log as logging
import oslo_messaging

from nova_pcicare.devices.observer import Observer
from nova_pcicare.devices.rules.record import Record

LOG = logging.getLogger(__name__)

PAYLOAD_VERSION = "1.0"
BACKLOG = 1000
_FLUSH_TIMEOUT = 1


class Notifications(Observer):
    """Sends from a thread of its own, since a broker that is down blocks."""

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
        # Not one of nova's notifiers, which notification_format can silence.
        notifier = oslo_messaging.Notifier(
            rpc.NOTIFICATION_TRANSPORT,
            publisher_id=f"nova-pcicare:{self._host}",
            serializer=rpc.RequestContextSerializer(None),
        )
        for phase, payload in iter(self._backlog.get, None):
            send = notifier.error if phase == "error" else notifier.info
            try:
                send(self._context, f"pcicare.device.clean.{phase}", payload)
            except Exception:
                LOG.exception("Lost a notification of %s.", payload["address"])
