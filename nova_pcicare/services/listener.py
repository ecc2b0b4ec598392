"""Lets ``nova-pcicare`` on a controller reach this service."""

from __future__ import annotations

from importlib import metadata
import sys
from typing import Any

from nova import rpc
import nova.conf
import oslo_messaging

from nova_pcicare import errors
from nova_pcicare.boundary import messaging, patching
from nova_pcicare.boundary.contract import Call, hook
from nova_pcicare.devices.operations import table
from nova_pcicare.services import startup

CONF = nova.conf.CONF
USES = ("nova.manager:Manager.additional_endpoints",)

_ON_CONTROLLERS = ("nova-conductor", "nova-scheduler")
_controller_parts = startup.Parts()


def _endpoint(parts: startup.Parts, part: Any, pool: Any = None) -> messaging.Endpoint:
    """``part`` is the object of the devices' or Ironic's part, if one runs here."""
    off = errors.Unprotected("It does not look after devices; see [pcicare] features.")
    has_devices = part and "devices" in parts
    operations = part.operations() if has_devices else table.refusing(off)
    operations = {**operations, **(pool.operations() if pool else {})}
    health = part.health if part else dict
    about = {
        "release": metadata.version("nova-pcicare"),
        "nova": metadata.version("nova"),
        "parts": list(parts),
        "mode": "observe_only" if CONF.pcicare.observe_only else "enforcing",
        "note": " ".join(parts.left_out) or None,
    }
    return messaging.Endpoint({**operations, "status": lambda: {**about, **health()}})


class Listener:
    """Nova-compute's, on a topic of ours: stock hosts then log no errors."""

    def __init__(
        self, host: str, parts: startup.Parts, part: Any, pool: Any = None
    ) -> None:
        self._server = None
        if CONF.pcicare.remote_commands:
            target = oslo_messaging.Target(topic=messaging.TOPIC, server=host)
            self._server = rpc.get_server(target, [_endpoint(parts, part, pool)])
            self._server.start()

    def stop(self) -> None:
        if self._server:
            self._server.stop()
            self._server.wait()


def answer_on_controllers(parts: startup.Parts) -> None:
    global _controller_parts
    _controller_parts = parts
    patching.on_classes(sys.modules[__name__])


@hook("nova.service:Service.start()")
def _add_endpoint(call: Call) -> Any:
    if call.owner.binary in _ON_CONTROLLERS and CONF.pcicare.remote_commands:
        endpoint = _endpoint(_controller_parts, None)
        call.owner.manager.additional_endpoints.append(endpoint)
    return call()
