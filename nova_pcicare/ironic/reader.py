"""Asks Ironic about this service's nodes. Nothing here is cached."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator
import dataclasses
from email import utils as email_utils
import re
import time
from typing import Any
from urllib import parse as url_parse

from oslo_utils import timeutils

from nova_pcicare import errors, text
from nova_pcicare.ironic import nodes
from nova_pcicare.ironic.nodes import Node

#: Nova sets no time-out by default, and some reads hold the tracker's lock.
NODE_TIMEOUT = 10
PAGE_TIMEOUT = 60
GROUPS_VERSION = "1.46"
SHARDS_VERSION = "1.82"
FIELDS = (
    "uuid,provision_state,power_state,instance_uuid,maintenance,reservation,"
    "resource_class,traits,properties"
)


class NoAnswer(errors.PciCareError):
    """Ironic could not be reached, or did not say."""


@dataclasses.dataclass(frozen=True)
class Answer:
    """Nodes by UUID. One that was asked for and is missing is not free."""

    nodes: dict[str, Node]
    #: Those that Ironic sent just now. The rest are only believed to be unchanged.
    read: Container[str]
    asked_at: float
    answered_at: float = dataclasses.field(default_factory=time.monotonic)


@dataclasses.dataclass(frozen=True)
class Update:
    uuid: str
    #: None for a node that has not changed since it was enrolled.
    updated_at: float | None
    #: None for a node that is not this service's.
    node: Node | None
    in_shard: bool


@dataclasses.dataclass(frozen=True)
class Updates:
    newest_first: list[Update]
    more: bool
    #: The time on Ironic's clock.
    now: float


class Reader:
    """Uses plain JSON, because the SDK's objects are too slow to build this often."""

    def __init__(
        self, connection: Callable[[], Any], shard: str | None, group: str | None
    ) -> None:
        self._connection = connection
        self._version = SHARDS_VERSION if shard else GROUPS_VERSION
        self._shard = {"shard": shard} if shard else {}
        self._scope = dict(self._shard)
        # The empty string is a group too: Ironic's default one.
        if group is not None:
            self._scope["conductor_group"] = group.lower()

    def node(self, uuid: str) -> Node | None:
        """The node, whichever service it belongs to."""
        found = self._get_node(uuid)
        return parse(found) if found else None

    def own_node(self, uuid: str) -> Answer:
        asked_at = time.monotonic()
        found = self._get_node(uuid)
        own = {uuid: parse(found)} if found and self.is_own(found) else {}
        return Answer(own, {uuid}, asked_at)

    def own_nodes(self) -> dict[str, Node]:
        rows = self.rows({"fields": FIELDS} | self._scope)
        return {found["uuid"]: parse(found) for found in rows}

    def is_own(self, found: dict[str, Any]) -> bool:
        return all(_matches(found[key], value) for key, value in self._scope.items())

    def updates(self, limit: int, any_shard: bool) -> Updates:
        """The nodes that changed last, of any group, so that one that left is seen."""
        query = {"sort_key": "updated_at", "sort_dir": "desc", "limit": str(limit)}
        query |= {} if any_shard else self._shard
        # Ironic does not accept updated_at among chosen fields.
        page, now = self._page("/nodes/detail", query)
        updates = [
            Update(
                found["uuid"],
                _seconds(found["updated_at"]),
                parse(found) if self.is_own(found) else None,
                self._in_shard(found.get("shard")),
            )
            for found in page["nodes"]
        ]
        return Updates(updates, bool(page.get("next")), now)

    def count(self) -> int:
        """How many nodes the shard has, or all of Ironic if no shard is set."""
        body, _ = self._get("/shards", {}, NODE_TIMEOUT, SHARDS_VERSION)
        if "shards" not in body:
            raise NoAnswer("Ironic's answer holds no list of shards")
        return sum(s["count"] for s in body["shards"] if self._in_shard(s["name"]))

    def _in_shard(self, name: str | None) -> bool:
        return not self._shard or _matches(name, self._shard["shard"])

    def rows(
        self, query: dict[str, str], version: str | None = None
    ) -> Iterator[dict[str, Any]]:
        while True:
            page, _ = self._page("/nodes", query, version)
            yield from page["nodes"]
            if not (page.get("next") and page["nodes"]):
                return
            # Ironic's link to the next page drops some of the filters.
            query = query | {"marker": page["nodes"][-1]["uuid"]}

    def row(self, node: str, fields: str, version: str | None = None) -> dict[str, Any]:
        """Empty if no node has that name or UUID."""
        path = f"/nodes/{url_parse.quote(node, safe='')}"
        return self._get(path, {"fields": fields}, NODE_TIMEOUT, version)[0]

    def _get_node(self, uuid: str) -> dict[str, Any]:
        return self.row(uuid, ",".join([FIELDS, *self._scope]))

    def _page(
        self, path: str, query: dict[str, str], version: str | None = None
    ) -> tuple[dict[str, Any], float]:
        page, now = self._get(path, query, PAGE_TIMEOUT, version)
        if "nodes" not in page:
            raise NoAnswer("Ironic's answer holds no list of nodes")
        return page, now

    def _get(
        self, path: str, query: dict[str, str], timeout: int, version: str | None
    ) -> tuple[dict[str, Any], float]:
        """The body of the answer, which is empty for a 404, and its time."""
        try:
            response = self._connection().get(
                path,
                params=dict(query),
                microversion=version or self._version,
                timeout=timeout,
                connect_retries=0,
                status_code_retries=0,
            )
            date = email_utils.parsedate_tz(response.headers.get("Date"))
            now = email_utils.mktime_tz(date) if date else time.time()
            if response.status_code == 404:
                return {}, now
            response.raise_for_status()
            # A slow answer shows the nodes as they were when it was begun.
            return dict(response.json()), now - response.elapsed.total_seconds()
        except Exception as error:
            # Keystone, discovery, the SDK and requests each have their own.
            raise NoAnswer(text.one_line(error)) from error


def is_hidden(value: object) -> bool:
    """Ironic puts such a text in a field that its policy keeps from the account."""
    return isinstance(value, str) and bool(re.match(r"\*\* (Value )?Redacted", value))


def parse(found: dict[str, Any]) -> Node:
    return Node(
        provision_state=found["provision_state"],
        power_state=found["power_state"],
        instance=found["instance_uuid"],
        maintenance=found["maintenance"],
        description=nodes.describe(
            found["resource_class"], found["traits"], found["properties"]
        ),
        locked=bool(found["reservation"]) and not is_hidden(found["reservation"]),
    )


def _matches(found: str | None, wanted: str) -> bool:
    """As Ironic's filter does: it takes a list, and MariaDB ignores letter case."""
    names = [name.strip() for name in wanted.lower().split(",")]
    return found is not None and found.lower() in names


def _seconds(stamp: str | None) -> float | None:
    return timeutils.parse_isotime(stamp).timestamp() if stamp else None
