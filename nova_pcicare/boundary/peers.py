"""Requests from one nova-compute to another of its cell."""

from __future__ import annotations

import json
from typing import Any

from nova import rpc
import nova.conf
import oslo_messaging

from nova_pcicare import errors
from nova_pcicare.boundary import cells, messaging, remote

CONF = nova.conf.CONF


def ask(host: str, operation: str, /, **arguments: Any) -> Any:
    """Wait as nova does for its long calls: for as long as the other side lives."""
    client = oslo_messaging.get_rpc_client(
        rpc.TRANSPORT,
        remote.target(messaging.TOPIC, host),
        timeout=CONF.long_rpc_timeout,
        call_monitor_timeout=CONF.rpc_response_timeout,
        transport_options=oslo_messaging.TransportOptions(at_least_once=True),
    )
    service = cells.Service(host, cells.COMPUTE, "this host", None)
    answer = remote.call(service, client, operation, json.dumps(arguments))
    if isinstance(answer, errors.NoAnswer):
        raise errors.NoAnswer("It does not answer. Check its nova-compute.")
    if isinstance(answer, errors.PciCareError):
        raise answer
    return answer
