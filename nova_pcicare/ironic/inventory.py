"""Writes to placement directly, at less cost than a resource update."""

from typing import Any

from nova_pcicare import errors, text

#: The first version in which all of an inventory may be reserved.
VERSION = "1.26"
ATTEMPTS = 3


class PlacementRefused(errors.PciCareError):
    pass


def set_reserved(client: Any, node: str, reserved: bool) -> bool:
    """Return whether that changed anything. Hold the resource tracker's lock.

    It creates no provider and no inventory: those are nova's to make.
    """
    url = f"/resource_providers/{node}/inventories"
    try:
        for _ in range(ATTEMPTS):
            response = client.get(url, version=VERSION)
            if response.status_code == 404:
                return False
            if response.status_code != 200:
                break
            body = response.json()
            inventories = body["inventories"].values()
            if all(bool(each["reserved"]) == reserved for each in inventories):
                return False
            for each in inventories:
                each["reserved"] = each["total"] if reserved else 0
            response = client.put(url, body, version=VERSION)
            if response.status_code == 200:
                return True
            if response.status_code != 409:
                break
    finally:
        # Or nova's next update would start from its old copy.
        client.invalidate_resource_provider(node, cacheonly=True)
    raise PlacementRefused(
        f"placement answered {response.status_code} for node {node}: "
        f"{text.one_line(response.text)}"
    )
