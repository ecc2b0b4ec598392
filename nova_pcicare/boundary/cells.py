"""Finds nova's services in every cell, from a controller's nova.conf.

It reads the tables itself: importing nova takes longer than a request may.
"""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import datetime
import pkgutil
from typing import Any

import oslo_messaging
from oslo_utils import timeutils
import sqlalchemy as sa

from nova_pcicare import errors, text

USES = ("nova.objects.cell_mapping:CellMapping._format_url(url, default)",)

COMPUTE = "nova-compute"
_CELL0 = "00000000-0000-0000-0000-000000000000"


@dataclasses.dataclass(frozen=True)
class Service:
    host: str
    binary: str
    cell: str
    transport_url: str | None = dataclasses.field(repr=False)
    #: The rest is guessed if its cell's database is down.
    down: bool = False
    #: The names of its libvirt nodes in placement.
    nodes: tuple[str, ...] = ()
    #: Nova has, or had, PCI devices there.
    has_devices: bool = True


@dataclasses.dataclass(frozen=True)
class PciRow:
    address: str
    server_uuid: str | None
    extra_info: str | None


def connect(url: str) -> contextlib.AbstractContextManager[sa.engine.Connection]:
    return sa.create_engine(url, poolclass=sa.pool.NullPool).connect()


def _rows(database: Any, table: str, columns: str, **equal: Any) -> list[Any]:
    names = [
        sa.column(name, sa.DateTime if name in ("last_seen_up", "created_at") else None)
        for name in columns.split()
    ]
    conditions = [sa.column(name) == value for name, value in equal.items()]
    query = sa.select(*names).select_from(sa.table(table)).where(*conditions)
    return list(database.execute(query.distinct()))


def _filled_in(url: str, default: str | None) -> str:
    """A cell mapping may be a template over this configuration's own URL."""
    if "{" not in url or default is None:
        return url
    mapping = pkgutil.resolve_name("nova.objects.cell_mapping:CellMapping")
    return str(mapping._format_url(url, default))


def _cause(error: Exception) -> str:
    # Later lines hold the statement.
    return text.one_line(str(error).partition("\n")[0])


class Cells:
    def __init__(self, conf: Any) -> None:
        if not conf.api_database.connection:
            raise errors.PciCareError(
                "[api_database] connection is not set. Run this on a controller, or "
                "name its nova.conf with --config-file."
            )
        self._conf = conf
        # This registers transport_url, and connects to nothing.
        oslo_messaging.TransportURL.parse(conf)
        self._databases: dict[str, str] = {}
        #: Why a cell's database could not be read, by the cell's name.
        self.unreadable: dict[str, str] = {}
        try:
            with connect(conf.api_database.connection) as api:
                columns = "id uuid name transport_url database_connection"
                cells = _rows(api, "cell_mappings", columns)
                self._mapped = _rows(api, "host_mappings", "cell_id host")
        except sa.exc.SQLAlchemyError as error:
            raise errors.PciCareError(
                f"Cannot read the API database: {_cause(error)}. Check "
                "[api_database] connection."
            ) from None
        self.services = [service for cell in cells for service in self._in(cell)]

    def pci_rows(self, service: Service) -> list[PciRow]:
        """Return nova's rows of a host's devices, or none if its cell is down."""
        with (
            contextlib.suppress(sa.exc.SQLAlchemyError),
            connect(self._databases[service.cell]) as database,
        ):
            nodes = _rows(database, "compute_nodes", "id", host=service.host, deleted=0)
            columns = "address instance_uuid extra_info"
            return [
                PciRow(*row)
                for (node,) in nodes
                for row in _rows(
                    database, "pci_devices", columns, compute_node_id=node, deleted=0
                )
            ]
        return []

    def _in(self, cell: Any) -> list[Service]:
        conf, name = self._conf, cell.name or cell.uuid
        if name in self._databases:
            name = cell.uuid
        url = _filled_in(cell.database_connection, conf.database.connection)
        self._databases[name] = url
        transport = _filled_in(cell.transport_url, conf.transport_url)
        try:
            with connect(url) as database:
                columns = "host binary forced_down last_seen_up created_at"
                services = _rows(database, "services", columns, deleted=0)
                columns = "id host hypervisor_hostname hypervisor_type"
                nodes = _rows(database, "compute_nodes", columns, deleted=0)
                with_pci = _rows(database, "pci_devices", "compute_node_id")
        except sa.exc.SQLAlchemyError as error:
            self.unreadable[name] = _cause(error)
            hosts = [host for cell_id, host in self._mapped if cell_id == cell.id]
            return [Service(host, COMPUTE, name, transport) for host in hosts]

        on_host = collections.defaultdict(list)
        for node in nodes:
            if node.hypervisor_type != "ironic":
                on_host[node.host].append(node)
        equipped = {node for (node,) in with_pci}
        oldest = timeutils.utcnow() - datetime.timedelta(seconds=conf.service_down_time)
        return [
            Service(
                row.host,
                row.binary,
                name,
                # Services above the cells use this configuration's own broker.
                None
                if cell.uuid == _CELL0 or row.binary == "nova-scheduler"
                else transport,
                bool(row.forced_down) or (row.last_seen_up or row.created_at) < oldest,
                tuple(node.hypervisor_hostname for node in on_host[row.host]),
                any(node.id in equipped for node in on_host[row.host]),
            )
            for row in services
        ]
