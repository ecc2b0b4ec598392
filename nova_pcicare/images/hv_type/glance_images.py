"""Reads and writes images' hypervisor types through glance's API."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any
import urllib.parse

from keystoneauth1 import exceptions as keystoneauth_errors
import openstack

from nova_pcicare.images.hv_type import properties
from nova_pcicare.images.hv_type.properties import Backup, Change
from nova_pcicare.images.hv_type.report import Report

ERRORS = (keystoneauth_errors.ClientException, openstack.exceptions.SDKException)
PATCH = {"Content-Type": "application/openstack-images-v2.1-json-patch"}


def values_of(image: Mapping[str, Any]) -> dict[str, str]:
    return {
        name: image[name]
        for name in properties.IMAGE_PROPERTIES
        if isinstance(image.get(name), str)
    }


class Glance:
    """Reached as the openstack client would: by OS_* variables, or OS_CLOUD."""

    def __init__(self) -> None:
        self._api = openstack.connect(api_timeout=60).image

    def scan(self, batch_size: int, report: Report) -> Iterator[list[dict[str, Any]]]:
        """Yield the images that carry a hypervisor type, a page at a time."""
        with report.progress("images") as progress:
            for hidden in (False, True):
                query = {"visibility": "all", "os_hidden": hidden, "limit": batch_size}
                while True:
                    page = self._call("GET", "/images", params=query).json()
                    yield [image for image in page["images"] if values_of(image)]
                    progress.update(len(page["images"]))
                    if not page.get("next") or not page["images"]:
                        break
                    query["marker"] = page["images"][-1]["id"]

    def apply(
        self, changes: Sequence[Change], report: Report, backup: Backup | None
    ) -> None:
        for change in changes:
            path = f"/images/{urllib.parse.quote(change.id, safe='')}"
            try:
                # Glance has no conditional write, so look again at the last moment.
                current = values_of(self._call("GET", path).json())
                left = change.writes(current)
                if left is None:
                    report.skip(f"image {change.id}", "it has changed meanwhile")
                elif left:
                    if backup:
                        backup([change])
                        self._call("PATCH", path, json=_patch(left), headers=PATCH)
                    report.changed["image"] += 1
            except keystoneauth_errors.NotFound:
                continue
            except (keystoneauth_errors.Forbidden, keystoneauth_errors.Conflict) as no:
                report.skip(f"image {change.id}", f"glance refused: {no}")

    def _call(self, method: str, path: str, **arguments: Any) -> Any:
        response = self._api.request(path, method, **arguments)
        if response.status_code >= 400:
            raise keystoneauth_errors.from_response(response, method, path)
        return response


def _patch(writes: Mapping[str, str | None]) -> list[dict[str, str]]:
    # "add" also replaces.
    return [
        {"op": "remove", "path": f"/{name}"}
        if value is None
        else {"op": "add", "path": f"/{name}", "value": value}
        for name, value in writes.items()
    ]
