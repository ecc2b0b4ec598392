"""Lets the allocation of a reserved device be rewritten, on placement before 14.

Those releases refuse any write that leaves a provider over capacity, even one that
only hands an allocation on. Every move, and any reshape of the host,
would fail. So the device gets a second unit for the length of that write: it stays
reserved, and its server holds the spare.
"""

from __future__ import annotations

from collections.abc import Mapping
import contextlib
import copy
import re
from typing import Any

import nova.conf
from oslo_log import log as logging

from nova_pcicare.boundary.contract import CLIENT, Call, hook
from nova_pcicare.boundary.placement import Placement, PlacementError
from nova_pcicare.devices import traits
from nova_pcicare.devices.nova_host import spare_unit

CONF = nova.conf.CONF
LOG = logging.getLogger(__name__)

_OVER_CAPACITY = re.compile(r"provider '([0-9a-f-]{36})'\. .* exceed the capacity")
#: The host's resource update may take the spare unit away before it is used.
_ATTEMPTS_FOR_EACH_DEVICE = 3


@hook(f"{CLIENT}.put(url, data, ...)", f"{CLIENT}.post(url, data, ...)")
def _write(call: Call) -> Any:
    response = call()
    if not call.url.startswith(("/allocations", "/reshaper")):
        return response
    placement, body, tried = Placement(call.owner), call.data, list[str]()
    with contextlib.ExitStack() as afterwards:
        while device := _refused_device(response):
            if tried.count(device) == _ATTEMPTS_FOR_EACH_DEVICE:
                break
            try:
                if not _is_handed_on(placement, device, _consumers(call.url, body)):
                    break
                if call.url == "/reshaper":
                    # Nova writes the true inventory as soon as it has reshaped.
                    body = copy.deepcopy(body)
                    part = body["inventories"][device]
                    part["inventories"] = spare_unit.resized(
                        part["inventories"], spare=True
                    )
                else:
                    afterwards.callback(spare_unit.remove, placement, device)
                    spare_unit.add(placement, device)
            except PlacementError as error:
                LOG.warning("The allocation on %s cannot be moved: %s", device, error)
                break
            tried.append(device)
            response = call(data=body)
    return response


def _refused_device(response: Any) -> str | None:
    if response.status_code != 409 or CONF.pcicare.observe_only:
        return None
    found = _OVER_CAPACITY.search(response.text)
    return found[1] if found else None


def _consumers(url: str, body: Any) -> Mapping[str, Any]:
    if url == "/reshaper":
        return dict(body["allocations"])
    consumer = url.removeprefix("/allocations").lstrip("/")
    return {consumer: body} if consumer else body


def _is_handed_on(
    placement: Placement, device: str, consumers: Mapping[str, Any]
) -> bool:
    """Is it a one-time-use device whose only holder gives it up in this write?"""
    holders = list(placement.part(device, "allocations"))
    takers = [each for each in consumers.values() if device in each["allocations"]]
    return (
        len(holders) == len(takers) == 1
        and holders[0] in consumers
        and not traits.OF_ONE_TIME_USE.isdisjoint(placement.part(device, "traits"))
    )
