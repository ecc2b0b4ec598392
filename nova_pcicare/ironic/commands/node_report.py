"""Says why each node is reserved, from what Ironic and placement hold now."""

from __future__ import annotations

from collections.abc import Iterator
import functools
from typing import Any

from oslo_config import cfg
from oslo_utils import uuidutils

from nova_pcicare import errors, text
from nova_pcicare.boundary import connection
from nova_pcicare.boundary.placement import NotFound, Placement
from nova_pcicare.ironic import nodes, reader, sdk

_FIELDS = f"{reader.FIELDS},name,conductor_group,maintenance_reason,last_error"
_DETAILS = (
    "name",
    "resource_class",
    "provision_state",
    "power_state",
    "maintenance",
    "maintenance_reason",
    "last_error",
    "instance_uuid",
    "shard",
    "conductor_group",
)
_NOT_OWN = "is outside the [ironic] shard or conductor_group of this configuration"
_WAITING = "If that lasts, check that its nova-compute is up, and read its log"

Row = dict[str, Any]


class NodeReport:
    def __init__(self, conf: cfg.ConfigOpts) -> None:
        proxy = sdk.connect(conf)
        scope = conf.ironic.shard, conf.ironic.conductor_group
        self._ironic = reader.Reader(lambda: proxy, *scope)
        self._placement = Placement(connection.placement_client(conf))
        self._offered = functools.cache(self._with_room)

    def all(self) -> Iterator[Row]:
        providers = {each.uuid: each.name for each in self._placement.providers()}
        fields, version = self._fields
        for found in self._ironic.rows({"fields": fields}, version):
            registered = providers.pop(found["uuid"], None) is not None
            yield self._row(found["uuid"], found, registered)
        # Only a bare-metal node's provider is named by its own UUID.
        for node, name in providers.items():
            if node == name:
                yield self._row(node, {}, registered=True)

    def one(self, given: str) -> Row:
        if uuidutils.is_uuid_like(given):
            given = given.lower()
        found = self._ironic.row(given, *self._fields)
        node = found.get("uuid") or given
        providers = (
            self._placement.providers(name=node) if uuidutils.is_uuid_like(node) else []
        )
        if "uuid" not in found and not providers:
            raise errors.PciCareError(
                f"There is no node '{text.one_line(given)}'. Give a name or UUID from "
                "`nova-pcicare node list`."
            )
        row = self._row(node, found, bool(providers))
        return row | {"consumers": self._consumers(node) if providers else []}

    @functools.cached_property
    def _fields(self) -> tuple[str, str]:
        """Ironic knows shards from API version 1.82."""
        with_shard = f"{_FIELDS},shard"
        try:
            query = {"fields": with_shard, "limit": "1"}
            next(self._ironic.rows(query, reader.SHARDS_VERSION), None)
        except reader.NoAnswer:
            return _FIELDS, reader.GROUPS_VERSION
        return with_shard, reader.SHARDS_VERSION

    def _row(self, node: str, found: Row, registered: bool) -> Row:
        found = {k: None if reader.is_hidden(v) else v for k, v in found.items()}
        state, reason = self._judge(node, found, registered)
        details = {name: found.get(name) for name in _DETAILS}
        return {"uuid": node, "state": state, "reason": reason} | details

    def _judge(self, node: str, found: Row, registered: bool) -> tuple[str, str | None]:
        cause = _cause(found)
        wanted = reader.parse(found).description.resource_class if found else None
        own = bool(found) and self._ironic.is_own({"shard": None} | found)
        if registered and not cause and wanted and node in self._offered(wanted):
            return "offered", None
        held = self._of(node, "inventories") if registered else {}
        if not held:
            unknown = f"has not been registered in placement. {_WAITING}"
            return "unregistered", cause or (unknown if own else _NOT_OWN)
        if not cause and wanted not in held:
            cause = f"is {wanted} in Ironic, but {', '.join(held)} in placement"
        reserved = any(each["reserved"] >= each["total"] for each in held.values())
        if reserved and found.get("instance_uuid"):
            return "reserved", cause
        if consumers := self._consumers(node):
            allocated = f"is allocated to {', '.join(consumers)}"
            cause = f"{cause}; {allocated}" if cause else allocated
            return "reserved" if reserved else "allocated", cause
        if not reserved:
            return "offered", cause and f"should be reserved: it {cause}. {_WAITING}"
        free = f"is free in Ironic, and has not been offered yet. {_WAITING}"
        return "reserved", cause or (free if own else _NOT_OWN)

    def _with_room(self, resource_class: str) -> set[str]:
        """Two requests for each resource class, in place of two for each node."""
        try:
            self._placement.send("get", f"/resource_classes/{resource_class}")
        except NotFound:
            return set()
        found = self._placement.providers(resources=f"{resource_class}:1")
        return {each.uuid for each in found}

    def _consumers(self, node: str) -> list[str]:
        return sorted(self._of(node, "allocations"))

    def _of(self, node: str, part: str) -> Row:
        try:
            return dict(self._placement.part(node, part))
        except NotFound:
            return {}


def _cause(found: Row) -> str | None:
    """As ``nodes.obstacle``, with the details that a tenant may not see."""
    if not found:
        return "is not in Ironic"
    causes = []
    if found["instance_uuid"]:
        causes.append(f"holds instance {found['instance_uuid']}")
    if found["maintenance"]:
        why = found["maintenance_reason"]
        causes.append(f"is in maintenance ({why})" if why else "is in maintenance")
    if not causes and (cause := nodes.obstacle(reader.parse(found))):
        error = found["last_error"]
        causes.append(f"{cause} ({error})" if error else cause)
    return "; ".join(causes) or None
