"""Finds servers and projects by name, in nova's tables and in keystone."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import sqlalchemy as sa

from nova_pcicare import errors, text
from nova_pcicare.boundary import cell_mappings

#: ``nova-manage db archive_deleted_rows`` moves rows to the second kind of table.
_PREFIXES = ("", "shadow_")
#: Of each table, which is enough to show that a name is ambiguous.
_MOST_MATCHES = 50


class Names:
    """Each search maps an ID to what tells it from the others of that name."""

    def __init__(self, conf: Any) -> None:
        self._conf = conf
        self._mappings = cell_mappings.CellMappings(conf)
        #: Why each cell that could hide a match was not read, by its name.
        self.unread: dict[str, str] = {}

    def servers(self, name: str) -> dict[str, str]:
        def query(prefix: str) -> Any:
            servers = _table(
                prefix, "instances", "uuid display_name project_id deleted"
            )
            created = sa.column("created_at", sa.DateTime)
            columns = servers.c.uuid, servers.c.project_id, created, servers.c.deleted
            return sa.select(*columns).where(_is(servers.c.display_name, name))

        return {
            uuid: f"of project {project}, created {created}" + ", deleted" * bool(gone)
            for uuid, project, created, gone in self._rows(query)
        }

    def projects_of_servers(self, name: str) -> dict[str, str]:
        """Keystone forgets a deleted project, but a server keeps its owner's name."""

        def query(prefix: str) -> Any:
            servers = _table(prefix, "instances", "uuid project_id")
            notes = _table(
                prefix, "instance_system_metadata", "instance_uuid key value"
            )
            owned = sa.select(notes.c.instance_uuid).where(
                notes.c.key == "owner_project_name", _is(notes.c.value, name)
            )
            named = sa.select(servers.c.project_id).where(servers.c.uuid.in_(owned))
            by_id = sa.select(servers.c.project_id).where(servers.c.project_id == name)
            return sa.union(named, by_id)

        return {project: "by its servers" for (project,) in self._rows(query)}

    def projects_in_keystone(self, name: str) -> dict[str, str]:
        # Here, since most commands can do without their slow import.
        from keystoneauth1 import adapter, exceptions

        from nova_pcicare.boundary import connection

        keystone = adapter.Adapter(
            connection.session(self._conf, "placement"),
            service_type="identity",
            interface=["internal", "public"],
            version="3",
        )
        try:
            found = keystone.get("/projects", params={"name": name}).json()["projects"]
        except exceptions.ClientException as error:
            raise errors.PciCareError(text.one_line(error)) from error
        return {each["id"]: f"in domain {each['domain_id']}" for each in found}

    def _rows(self, query: Callable[[str], Any]) -> Iterator[Any]:
        for cell in self._mappings.cells:
            try:
                with self._mappings.database(cell).connect() as database:
                    for prefix in _PREFIXES:
                        yield from database.execute(query(prefix).limit(_MOST_MATCHES))
            except cell_mappings.DATABASE_ERRORS as error:
                self.unread[cell.name or cell.uuid] = cell_mappings.cause(error)


def _table(prefix: str, name: str, columns: str) -> Any:
    return sa.table(prefix + name, *map(sa.column, columns.split()))


def _is(column: Any, name: str) -> Any:
    return sa.func.lower(column) == sa.func.lower(name)
