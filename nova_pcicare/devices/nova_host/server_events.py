"""Tells a server's project what became of its data, by nova's instance actions.

Tenants read these, so they name no host, address or serial number.
"""

from __future__ import annotations

from collections.abc import Sequence
import datetime
from typing import Any
import uuid

from nova import exception, objects

from nova_pcicare.devices.nova_host import outage
from nova_pcicare.devices.observer import Listener
from nova_pcicare.devices.rules.events import Entry, Event
from nova_pcicare.devices.rules.states import Cause

_LEFT_BY = {
    Cause.MOVE.value: "a resize or migration",
    Cause.SHELVE.value: "shelving",
    Cause.EVACUATE.value: "an evacuation",
}


class ServerEvents(Listener):
    name = "server events"

    def __init__(self, context: Any, enabled: bool) -> None:
        self._context = context
        self._enabled = enabled

    def wants(self, entry: Entry) -> bool:
        left = entry["event"] == Event.RELEASED and entry["cause"] in _LEFT_BY
        left = left and not entry.get("data_elsewhere")
        # Firmware that has changed can fake an erase.
        erased = entry["event"] == Event.ERASED and entry.get("contents") != "unknown"
        return bool(left or erased or "copied_to" in entry)

    def tell(self, entry: Entry, servers: Sequence[str]) -> None:
        # If off, it still keeps its place, or switching it on would replay the past.
        for server in servers if self._enabled else ():
            with outage.of_conductor():
                self._record(entry, server)

    def _record(self, entry: Entry, server: str) -> None:
        context = self._context
        try:
            instance = objects.Instance.get_by_uuid(
                context.elevated(read_deleted="yes"), server, expected_attrs=[]
            )
        except (exception.InstanceNotFound, exception.InvalidUUID):
            return  # It was archived, has moved to another cell, or was never nova's.
        # The same each time, so that telling it twice records it once.
        request_id = f"req-{uuid.uuid5(uuid.NAMESPACE_OID, entry['id'] + server)}"
        if objects.InstanceAction.get_by_request_id(context, server, request_id):
            return
        action, message = _wording(entry)
        when = datetime.datetime.fromisoformat(entry["time"].replace("Z", "+00:00"))
        objects.InstanceAction(
            context,
            instance_uuid=server,
            project_id=instance.project_id,
            # Clients that validate the API's answers, as tempest does, need one.
            user_id=instance.user_id,
            request_id=request_id,
            action=action,
            message=message,
            start_time=when,
            finish_time=when,
            # The API's changes-since filter reads this.
            updated_at=when,
        ).create()


def _wording(entry: Entry) -> tuple[str, str]:
    if entry["event"] == Event.RELEASED:
        return "device_data_left", (
            f"A device was left behind by {_LEFT_BY[entry['cause']]}. Data on it does "
            "not follow the server."
        )
    if entry["event"] == Event.COPIED:
        return "device_data_copied", (
            "The data on a device was copied to the server's new device, and checked."
        )
    level, proof = entry["level"], f"Certificate {entry['id']}"
    if level == "reset":
        return "device_reset", f"A device that this server had was reset. {proof}"
    how = f" (NIST SP 800-88 {level})" if level in ("purge", "clear") else ""
    if entry.get("unused_copy"):
        return "device_erased", (
            f"A device that a failed or reverted migration had taken was erased{how}. "
            f"The server keeps its own. {proof}"
        )
    return "device_erased", f"A device that this server had was erased{how}. {proof}"
