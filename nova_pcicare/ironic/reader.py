"""Asks Ironic about this service's nodes. Nothing here is cached."""

from collections.abc import Callable
import dataclasses
import time
from typing import Any

from nova_pcicare import errors, text
from nova_pcicare.ironic.nodes import Node

#: Nova sets no time-out by default, and some reads hold the tracker's lock.
NODE_TIMEOUT = 10
PAGE_TIMEOUT = 60
_FIELDS = "uuid,provision_state,power_state,instance_uuid,maintenance,reservation"
_ONLY_FREE = {
    "provision_state": "available",
    "maintenance": "false",
    "associated": "false",
}


class NoAnswer(errors.PciCareError):
    """Ironic could not be reached, or did not say."""


@dataclasses.dataclass(frozen=True)
class Answer:
    """Nodes by UUID. One that was asked for and is missing is not free."""

    nodes: dict[str, Node]
    asked_at: float
    answered_at: float = dataclasses.field(default_factory=time.monotonic)


class Reader:
    """Uses plain JSON, because the SDK's objects are too slow to build this often."""

    def __init__(
        self, connection: Callable[[], Any], shard: str | None, group: str | None
    ) -> None:
        self._connection = connection
        self._version = "1.82" if shard else "1.46"
        self._scope = {"shard": shard} if shard else {}
        # The empty string is a group too: Ironic's default one.
        if group is not None:
            self._scope["conductor_group"] = group.lower()

    def node(self, uuid: str) -> Node | None:
        """The node, whichever service it belongs to."""
        found = self._get_node(uuid)
        return _parse(found) if found else None

    def own_node(self, uuid: str) -> Answer:
        asked_at = time.monotonic()
        found = self._get_node(uuid)
        if found and all(found[key] == value for key, value in self._scope.items()):
            return Answer({uuid: _parse(found)}, asked_at)
        return Answer({}, asked_at)

    def own_nodes(self, only_free: bool) -> Answer:
        asked_at = time.monotonic()
        query = {"fields": _FIELDS} | self._scope | (_ONLY_FREE if only_free else {})
        nodes: dict[str, Node] = {}
        while True:
            page = self._get("/nodes", query, PAGE_TIMEOUT)
            if "nodes" not in page:
                raise NoAnswer("Ironic's answer holds no list of nodes")
            nodes.update((found["uuid"], _parse(found)) for found in page["nodes"])
            if not (page.get("next") and page["nodes"]):
                return Answer(nodes, asked_at)
            # Ironic's link to the next page drops some of the filters.
            query["marker"] = page["nodes"][-1]["uuid"]

    def _get_node(self, uuid: str) -> dict[str, Any]:
        fields = ",".join([_FIELDS, *self._scope])
        return self._get(f"/nodes/{uuid}", {"fields": fields}, NODE_TIMEOUT)

    def _get(self, path: str, query: dict[str, str], timeout: int) -> dict[str, Any]:
        """The body of the answer, which is empty for a 404."""
        try:
            response = self._connection().get(
                path,
                params=dict(query),
                microversion=self._version,
                timeout=timeout,
                connect_retries=0,
                status_code_retries=0,
            )
            if response.status_code == 404:
                return {}
            response.raise_for_status()
            return dict(response.json())
        except Exception as error:
            # Keystone, discovery, the SDK and requests each have their own.
            raise NoAnswer(text.one_line(error)) from error


def _parse(found: dict[str, Any]) -> Node:
    return Node(
        provision_state=found["provision_state"],
        power_state=found["power_state"],
        instance=found["instance_uuid"],
        maintenance=found["maintenance"],
        locked=bool(found["reservation"]),
    )
