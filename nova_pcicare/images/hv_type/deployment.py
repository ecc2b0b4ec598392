"""Finds the cells and glance of a cloud, and reports those that are down."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
import contextlib
import functools
from typing import Any

from nova import config, context, objects
import nova.conf
from nova.db.api import api as api_db
from nova.db.main import api as main_db
from oslo_config import cfg
from oslo_db import exception as oslo_db_errors
import oslo_messaging
import sqlalchemy as sa

from nova_pcicare.images.hv_type import glance_images
from nova_pcicare.images.hv_type.report import InvalidInput, Report
from nova_pcicare.images.hv_type.servers import Cell, Server

CONF = nova.conf.CONF
DATABASE_ERRORS = (oslo_db_errors.DBError, sa.exc.SQLAlchemyError)
#: The "cell" of an image.
GLANCE = ""


def _configure(config_arguments: Sequence[str]) -> None:
    try:
        config.parse_args(
            ["nova-pcicare", *config_arguments], configure_db=False, init_rpc=False
        )
    except cfg.Error as error:
        raise InvalidInput(f"{error}. Check --config-file.") from None
    if not CONF.api_database.connection:
        raise InvalidInput(
            "[api_database] connection is not set. Run this on a controller, or name "
            "its nova.conf with --config-file."
        )
    for group in ("database", "api_database"):
        # By default a database that is down is tried for 100 s.
        CONF.set_override("max_retries", 0, group=group)
    # Registers transport_url, which cell mappings read. Nothing is connected.
    oslo_messaging.TransportURL.parse(CONF)
    main_db.configure(CONF)
    api_db.configure(CONF)
    objects.register_all()


def _first_line(error: Exception) -> str:
    # Later lines hold the statement and its parameters.
    return str(error).partition("\n")[0]


class Deployment:
    def __init__(
        self, api_database: sa.Engine, mappings: Iterable[Any], report: Report
    ) -> None:
        self.report = report
        #: The cells that have failed in this run, and perhaps ``GLANCE``.
        self.down: set[str] = set()
        self._api_database = api_database
        self._mappings = {mapping.uuid: mapping for mapping in mappings}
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
            manager = main_db.create_context_manager(mapping.database_connection)
            self._cells[uuid] = Cell(
                uuid,
                mapping.name or uuid,
                manager.writer.get_engine(),
                self._api_database,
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
        except DATABASE_ERRORS as error:
            self.down.add(cell_uuid)
            mapping = self._mappings.get(cell_uuid)
            name = f" ({mapping.name})" if mapping and mapping.name else ""
            self.report.skip(f"cell {cell_uuid}{name}", _first_line(error))
        except glance_images.ERRORS as error:
            self.down.add(cell_uuid)
            self.report.skip(
                "the images",
                f"{_first_line(error)} (they need an administrator's OS_* variables "
                "or OS_CLOUD)",
            )


def connect(config_arguments: Sequence[str], report: Report) -> Deployment:
    _configure(config_arguments)
    try:
        mappings = objects.CellMappingList.get_all(context.get_admin_context())
    except DATABASE_ERRORS as error:
        raise InvalidInput(
            f"Cannot read the API database: {_first_line(error)}. Check "
            "[api_database] connection."
        ) from None
    return Deployment(api_db.get_engine(), mappings, report)
