"""Finds the cells and glance of a cloud, and reports those that are down."""

from __future__ import annotations

from collections.abc import Iterator
import contextlib
import functools
from typing import Any

from nova import objects
import sqlalchemy as sa

from nova_pcicare.boundary import cell_mappings
from nova_pcicare.images.hv_type import glance_images
from nova_pcicare.images.hv_type.report import Report
from nova_pcicare.images.hv_type.servers import Cell, Server

#: The "cell" of an image.
GLANCE = ""


class Deployment:
    def __init__(self, conf: Any, report: Report) -> None:
        objects.register_all()
        self.report = report
        #: The cells that have failed in this run, and perhaps ``GLANCE``.
        self.down: set[str] = set()
        self._found = cell_mappings.CellMappings(conf)
        self._mappings = {mapping.uuid: mapping for mapping in self._found.cells}
        self._cells: dict[str, Cell] = {}

    def cell_uuids(self) -> Iterator[str]:
        """Those that have not been found down."""
        return (uuid for uuid in self._mappings if uuid not in self.down)

    def servers(self, batch_size: int) -> Iterator[tuple[Cell, list[Server]]]:
        """Yield the servers that carry a hypervisor type, until their cell is down."""
        for uuid in self.cell_uuids():
            with self.guard(uuid):
                cell = self.cell(uuid)
                for batch in cell.scan(batch_size, self.report):
                    yield cell, batch
                    if uuid in self.down:
                        break

    def images(self, batch_size: int) -> Iterator[list[dict[str, Any]]]:
        with self.guard(GLANCE):
            for page in self.glance.scan(batch_size, self.report):
                yield page
                if GLANCE in self.down:
                    break

    def cell(self, uuid: str) -> Cell:
        """Call this under ``guard``, because it connects."""
        if uuid not in self._cells:
            if uuid not in self._mappings:
                raise sa.exc.NoResultFound("this cloud has no such cell")
            mapping = self._mappings[uuid]
            database = self._found.database(mapping)
            self._cells[uuid] = Cell(
                uuid, mapping.name or uuid, database, self._found.api
            )
        return self._cells[uuid]

    @functools.cached_property
    def glance(self) -> glance_images.Glance:
        return glance_images.Glance()

    @contextlib.contextmanager
    def guard(self, cell_uuid: str) -> Iterator[None]:
        """Report a failure of that cell, or of GLANCE, and go on."""
        try:
            yield
        except cell_mappings.DATABASE_ERRORS as error:
            self.down.add(cell_uuid)
            mapping = self._mappings.get(cell_uuid)
            name = f" ({mapping.name})" if mapping and mapping.name else ""
            self.report.skip(f"cell {cell_uuid}{name}", cell_mappings.cause(error))
        except glance_images.ERRORS as error:
            self.down.add(cell_uuid)
            self.report.skip(
                "the images",
                f"{cell_mappings.cause(error)} (they need an administrator's OS_* "
                "variables or OS_CLOUD)",
            )
