"""Makes room for one allocation on a device that stays reserved.

Its ``total`` goes to 2 for a moment. Were we to die before putting it back, nova's
next resource update would.
"""

from collections.abc import Mapping
from typing import Any

from oslo_log import log as logging

from nova_pcicare.boundary.placement import Placement, PlacementError

LOG = logging.getLogger(__name__)


def add(placement: Placement, device: str) -> None:
    placement.change(device, "inventories", lambda found: resized(found, spare=True))


def remove(placement: Placement, device: str) -> None:
    try:
        placement.change(device, "inventories", lambda found: resized(found, False))
    except PlacementError as error:
        LOG.warning("%s has a spare unit until nova's next update: %s", device, error)


def resized(inventories: Mapping[str, Any], spare: bool) -> dict[str, Any]:
    ((name, fields),) = inventories.items()
    reserved = min(fields.get("reserved", 0), 1)
    return {name: fields | {"reserved": reserved, "total": 1 + (spare and reserved)}}
