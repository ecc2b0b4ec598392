"""Tells oslo.messaging what the journal records. See docs/reference/records.md."""

from collections.abc import Sequence
import functools
from typing import Any

from nova import rpc
import oslo_messaging

from nova_pcicare.devices.observer import Listener
from nova_pcicare.devices.rules.events import Entry, Event

PAYLOAD_VERSION = "1.1"
#: The name and the priority of each event's notification.
NOTIFICATIONS = {
    Event.ERASE_BEGUN: ("clean.start", "info"),
    Event.ERASED: ("clean.end", "info"),
    Event.ERASE_STOPPED: ("clean.error", "error"),
    Event.COPIED: ("copied", "info"),
    Event.HELD: ("held", "info"),
    Event.LIFTED: ("lifted", "info"),
    Event.TRUSTED: ("trusted", "warn"),
    Event.QUARANTINED: ("quarantined", "error"),
    Event.GIVEN_BACK: ("given_back", "info"),
    Event.DEPARTED: ("departed", "warn"),
    Event.RETURNED: ("returned", "info"),
    Event.RETIRED: ("retired", "info"),
}
_IN_EVERY_PAYLOAD = (
    *("host", "address", "provider_uuid", "serial", "state", "cleaner"),
    *("server_uuid", "project_id"),
)


class Notifications(Listener):
    name = "notifications"

    def __init__(self, host: str, context: Any) -> None:
        self._host = host
        self._context = context

    @functools.cached_property
    def _notifier(self) -> Any:
        # Not one of nova's notifiers, which notification_format can silence.
        return oslo_messaging.Notifier(
            rpc.NOTIFICATION_TRANSPORT,
            publisher_id=f"nova-pcicare:{self._host}",
            serializer=rpc.RequestContextSerializer(None),
        )

    def wants(self, entry: Entry) -> bool:
        return entry["event"] in NOTIFICATIONS

    def tell(self, entry: Entry, servers: Sequence[str]) -> None:
        name, priority = NOTIFICATIONS[entry["event"]]
        payload = {field: entry[field] for field in _IN_EVERY_PAYLOAD}
        payload["version"] = PAYLOAD_VERSION
        if entry["event"] == Event.ERASED:
            payload["certificate"] = entry
        else:
            payload |= {"reason": entry.get("reason"), "record": entry}
        send = getattr(self._notifier, priority)
        send(self._context, f"pcicare.device.{name}", payload)
