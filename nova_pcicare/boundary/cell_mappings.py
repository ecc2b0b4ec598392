"""Finds nova's cells from a controller's nova.conf, and opens their databases.

It reads the tables itself: importing nova takes longer than a request may.
"""

from __future__ import annotations

import contextlib
import dataclasses
import pkgutil
from typing import Any

from oslo_config import cfg
from oslo_db import exception as oslo_db_errors
from oslo_db.sqlalchemy import enginefacade
import oslo_messaging
import sqlalchemy as sa

from nova_pcicare import errors, text

USES = ("nova.objects.cell_mapping:CellMapping._format_url(url, default)",)

DATABASE_ERRORS = (oslo_db_errors.DBError, sa.exc.SQLAlchemyError)
_CELL0 = "00000000-0000-0000-0000-000000000000"
_DATES = ("last_seen_up", "created_at")


@dataclasses.dataclass(frozen=True)
class Mapping:
    id: int
    uuid: str
    name: str | None
    database_url: str = dataclasses.field(repr=False)
    transport_url: str = dataclasses.field(repr=False)

    @property
    def is_cell0(self) -> bool:
        return self.uuid == _CELL0


class CellMappings:
    def __init__(self, conf: Any) -> None:
        try:
            # This registers transport_url, and connects to nothing.
            oslo_messaging.TransportURL.parse(conf)
            api_url, own_url = conf.api_database.connection, conf.database.connection
        except cfg.NoSuchOptError:
            # What follows the $ may be part of a password.
            raise errors.PciCareError(
                "In transport_url or a database's connection, a $ names no option. "
                "Write $$ for a plain $."
            ) from None
        if not api_url:
            raise errors.PciCareError(
                "[api_database] connection is not set. Run this on a controller, or "
                "name its nova.conf with --config-file."
            )
        self._conf = conf
        try:
            self.api = open_database(api_url, conf.api_database)
            with self.api.connect() as api:
                columns = "id uuid name database_connection transport_url"
                found = rows(api, "cell_mappings", columns)
        except DATABASE_ERRORS as error:
            raise errors.PciCareError(
                f"Cannot read the API database: {cause(error)}. Check "
                "[api_database] connection."
            ) from None
        self.cells = [
            Mapping(
                row.id,
                row.uuid,
                row.name,
                _filled_in(row.database_connection, own_url),
                _filled_in(row.transport_url, conf.transport_url),
            )
            for row in sorted(found, key=lambda row: row.id)
        ]

    def database(self, cell: Mapping) -> Any:
        """Return its engine, or raise one of ``DATABASE_ERRORS``."""
        return open_database(cell.database_url, self._conf.database)


def open_database(url: str, options: Any) -> Any:
    """As nova does, with such options as the TLS settings in connection_parameters."""
    # By default a database that is down is tried for 100 s.
    own = {"connection": url, "slave_connection": None, "max_retries": 0}
    database = enginefacade.transaction_context()
    database.configure(**(dict(options) | own))
    return database.writer.get_engine()


def rows(database: Any, table: str, columns: str, **equal: Any) -> list[Any]:
    names = [
        sa.column(name, sa.DateTime if name in _DATES else None)
        for name in columns.split()
    ]
    conditions = [sa.column(name) == value for name, value in equal.items()]
    query = sa.select(*names).select_from(sa.table(table)).where(*conditions)
    return list(database.execute(query.distinct()))


def cause(error: Exception) -> str:
    # Later lines hold the statement and its parameters.
    return text.one_line(str(error).partition("\n")[0])


def _filled_in(url: str, default: str | None) -> str:
    """A cell mapping may be a template over this configuration's own URL."""
    if "{" in url and default:
        mapping = pkgutil.resolve_name("nova.objects.cell_mapping:CellMapping")
        # Nova takes it as it is if it is no template, as with a { in a password.
        with contextlib.suppress(Exception):
            return str(mapping._format_url(url, default))
    return url
