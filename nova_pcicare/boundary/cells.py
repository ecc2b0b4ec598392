"""Finds nova's services in every cell, and the broker on which each listens."""

from __future__ import annotations

import collections
from collections.abc import Callable
import contextlib
import dataclasses
from typing import Any

import oslo_messaging

from nova_pcicare.boundary import cell_mappings, heartbeats
from nova_pcicare.boundary.cell_mappings import DATABASE_ERRORS, Mapping, rows

COMPUTE, CONDUCTOR, SCHEDULER = "nova-compute", "nova-conductor", "nova-scheduler"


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
    #: False if it listens on a broker that this configuration does not name.
    reachable: bool = True


@dataclasses.dataclass(frozen=True)
class PciRow:
    address: str
    server_uuid: str | None
    extra_info: str | None


class Cells:
    def __init__(self, conf: Any) -> None:
        self._conf = conf
        self._mappings = cell_mappings.CellMappings(conf)
        self._cells: dict[str, Mapping] = {}
        for cell in self._mappings.cells:
            taken = not cell.name or cell.name in self._cells
            self._cells[cell.uuid if taken else str(cell.name)] = cell
        #: Why a cell's database could not be read, by the cell's name.
        self.unreadable: dict[str, str] = {}
        self.services = [service for name in self._cells for service in self._in(name)]
        if self._is_on_a_cells_own_broker():
            self.services = [
                dataclasses.replace(each, reachable=each.transport_url is not None)
                for each in self.services
            ]

    def pci_rows(self, service: Service) -> list[PciRow]:
        """Return nova's rows of a host's devices, or none if its cell is down."""
        with contextlib.suppress(*DATABASE_ERRORS), self._connect(service.cell) as cell:
            nodes = rows(cell, "compute_nodes", "id", host=service.host, deleted=0)
            columns = "address instance_uuid extra_info"
            return [
                PciRow(*row)
                for (node,) in nodes
                for row in rows(
                    cell, "pci_devices", columns, compute_node_id=node, deleted=0
                )
            ]
        return []

    def in_each(self, work: Callable[[Any], list[Any]]) -> list[Any]:
        """Join what ``work`` returns in each cell's database that can be used."""
        found = []
        for name in self._cells:
            if name in self.unreadable or self._cells[name].is_cell0:
                continue
            try:
                with self._connect(name) as database:
                    found += work(database)
            except DATABASE_ERRORS as error:
                self.unreadable[name] = cell_mappings.cause(error)
        return found

    def _connect(self, name: str) -> Any:
        return self._mappings.database(self._cells[name]).connect()

    def _in(self, name: str) -> list[Service]:
        cell = self._cells[name]
        try:
            with self._connect(name) as database:
                columns = f"binary {heartbeats.COLUMNS}"
                services = rows(database, "services", columns, deleted=0)
                columns = "id host hypervisor_hostname hypervisor_type"
                nodes = rows(database, "compute_nodes", columns, deleted=0)
                with_pci = rows(database, "pci_devices", "compute_node_id")
        except DATABASE_ERRORS as error:
            self.unreadable[name] = cell_mappings.cause(error)
            with self._mappings.api.connect() as api:
                hosts = rows(api, "host_mappings", "host", cell_id=cell.id)
            return [
                Service(host, COMPUTE, name, cell.transport_url) for (host,) in hosts
            ]

        on_host = collections.defaultdict(list)
        for node in nodes:
            if node.hypervisor_type != "ironic":
                on_host[node.host].append(node)
        equipped = {node for (node,) in with_pci}
        return [
            Service(
                row.host,
                row.binary,
                name,
                # Services above the cells use this configuration's own broker.
                None
                if cell.is_cell0 or row.binary == SCHEDULER
                else cell.transport_url,
                down,
                tuple(node.hypervisor_hostname for node in on_host[row.host]),
                any(node.id in equipped for node in on_host[row.host]),
            )
            for row, down in zip(services, heartbeats.are_down(self._conf, services))
        ]

    def _is_on_a_cells_own_broker(self) -> bool:
        """Two tiers of conductors have the same topic, so they cannot share one."""
        database = _database_name(self._conf.database.connection or "")
        for cell in self._mappings.cells:
            if cell.is_cell0 and _database_name(cell.database_url) == database:
                return False
        tiers = {s.transport_url for s in self.services if s.binary == CONDUCTOR}
        own = self._broker(None)
        return None in tiers and any(own & self._broker(url) for url in tiers if url)

    def _broker(self, url: str | None) -> set[tuple[str, ...]]:
        parsed = oslo_messaging.TransportURL.parse(self._conf, url)
        return {(h.hostname, h.port, parsed.virtual_host or "/") for h in parsed.hosts}


def _database_name(url: str) -> str:
    return url.partition("?")[0].rpartition("/")[2]
