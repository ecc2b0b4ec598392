"""Reads and writes servers' hypervisor types, in a cell and in the API database."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
import dataclasses
from typing import Any

from oslo_db import api as oslo_db_api
from oslo_utils import timeutils
import sqlalchemy as sa

from nova_pcicare.images.hv_type import properties
from nova_pcicare.images.hv_type.properties import Backup, Change
from nova_pcicare.images.hv_type.report import Report


def _table(name: str, columns: str) -> sa.TableClause:
    return sa.table(name, *map(sa.column, columns.split()))


INSTANCES = _table(
    "instances", "id uuid project_id image_ref vm_state task_state deleted"
)
METADATA = _table("instance_system_metadata", "id instance_uuid key value deleted")
METADATA.append_column(sa.column("created_at", sa.DateTime))
SPECS = _table("request_specs", "id instance_uuid spec")


@dataclasses.dataclass
class Server:
    uuid: str
    project: str
    image: str
    #: What nova is doing with it. Nova then holds a copy that it may write back.
    task: str | None
    values: dict[str, str] = dataclasses.field(default_factory=dict)
    #: The rows behind each metadata key. Nova has no constraint against several.
    row_ids: dict[str, list[int]] = dataclasses.field(default_factory=dict)
    spec: properties.StoredSpec | None = None
    unreadable: str = ""


@dataclasses.dataclass(frozen=True)
class Cell:
    uuid: str
    name: str
    database: sa.Engine
    api_database: sa.Engine

    def count(self) -> int:
        query = sa.select(sa.func.count()).where(INSTANCES.c.deleted == 0)
        with self.database.connect() as cell:
            return cell.execute(query).scalar_one()

    def scan(self, batch_size: int, report: Report) -> Iterator[list[Server]]:
        """Yield the servers that carry a hypervisor type, a batch at a time."""
        last_id = 0
        with report.progress(self.name, self.count()) as progress:
            while True:
                with self.database.connect() as cell:
                    # Deleted rows are dropped here rather than in SQL, so that the
                    # database walks the primary key and never sorts the table.
                    page = sa.select(INSTANCES).where(INSTANCES.c.id > last_id)
                    page = page.order_by(INSTANCES.c.id).limit(batch_size)
                    rows = cell.execute(page).all()
                    if not rows:
                        return
                    servers = _read_metadata(cell, rows)
                with self.api_database.connect() as api:
                    _read_specs(api, servers, carriers_only=True)
                for server in servers.values():
                    if server.unreadable:
                        report.skip(f"server {server.uuid}", server.unreadable)
                yield [s for s in servers.values() if s.values and not s.unreadable]
                progress.update(len(servers))
                last_id = rows[-1].id

    def apply(
        self, changes: Sequence[Change], report: Report, backup: Backup | None
    ) -> None:
        done, skipped = self._transact(changes, backup)
        report.changed["server"] += done
        for uuid, why in skipped.items():
            report.skip(f"server {uuid}", why)

    @oslo_db_api.wrap_db_retry(max_retries=5, retry_on_deadlock=True)  # type: ignore[untyped-decorator]
    def _transact(
        self, changes: Sequence[Change], backup: Backup | None
    ) -> tuple[int, dict[str, str]]:
        lock = backup is not None
        # Rows are read again under lock and judged as they are now. The two commits
        # follow each other, and the next run completes a batch that fell between.
        with self.database.begin() as cell, self.api_database.begin() as api:
            query = sa.select(INSTANCES).where(
                INSTANCES.c.uuid.in_([change.id for change in changes])
            )
            rows = cell.execute(_locking(query, lock)).all()
            servers = _read_metadata(cell, rows, lock)
            _read_specs(api, servers, lock=lock)
            writes, accepted, skipped = _Writes(), [], {}
            for change in changes:
                if server := servers.get(change.id):
                    try:
                        if writes.add(server, change):
                            accepted.append(change)
                    except (_Conflict, properties.Unreadable) as error:
                        skipped[change.id] = str(error)
            if accepted and backup:
                backup(accepted)
                writes.execute(cell, api)
        return len({change.id for change in accepted}), skipped


def _locking(query: sa.Select[Any], lock: bool) -> sa.Select[Any]:
    return query.with_for_update() if lock else query


def _read_metadata(
    cell: sa.Connection, rows: Sequence[sa.Row[Any]], lock: bool = False
) -> dict[str, Server]:
    servers = {
        row.uuid: Server(
            row.uuid,
            row.project_id,
            row.image_ref or "",
            row.task_state or ("building" if row.vm_state == "building" else None),
        )
        for row in rows
        if not row.deleted
    }
    query = sa.select(METADATA).where(
        METADATA.c.instance_uuid.in_(servers),
        METADATA.c.key.in_(properties.METADATA_KEYS),
        METADATA.c.deleted == 0,
    )
    for row in cell.execute(_locking(query, lock)):
        # MariaDB matches keys in any letter case, and nova does not.
        if row.key in properties.METADATA_KEYS and row.value is not None:
            server = servers[row.instance_uuid]
            server.values[row.key] = row.value
            server.row_ids.setdefault(row.key, []).append(row.id)
    return servers


def _read_specs(
    api: sa.Connection,
    servers: dict[str, Server],
    *,
    carriers_only: bool = False,
    lock: bool = False,
) -> None:
    query = sa.select(SPECS.c.instance_uuid, SPECS.c.spec).where(
        SPECS.c.instance_uuid.in_(servers)
    )
    if carriers_only:
        carriers = [uuid for uuid, server in servers.items() if server.values]
        query = query.where(
            SPECS.c.spec.contains(properties.SPEC_FIELD)
            | SPECS.c.instance_uuid.in_(carriers)
        )
    for uuid, serialized in api.execute(_locking(query, lock)):
        server = servers[uuid]
        try:
            server.spec = properties.StoredSpec(serialized)
        except properties.Unreadable as error:
            server.unreadable = str(error)
            continue
        if value := server.spec.properties.get(properties.SPEC_FIELD):
            server.values[properties.REQUEST_SPEC] = value


class _Conflict(Exception):
    pass


class _Writes:
    """One batch's statements."""

    def __init__(self) -> None:
        # By server, because an undo file repeats one whose fix was cut short.
        self._specs: dict[str, str] = {}
        self._metadata: dict[tuple[str, str], str | None] = {}
        self._stale_ids: set[int] = set()

    def add(self, server: Server, change: Change) -> bool:
        """Return whether there is anything to write."""
        if server.unreadable:
            raise properties.Unreadable(server.unreadable)
        left = change.writes(server.values)
        if left == {}:
            return False
        if left is None or server.image != change.image:
            raise _Conflict("nova has changed it meanwhile")
        if server.task:
            raise _Conflict(f"it is busy ({server.task}); run this again later")
        if properties.REQUEST_SPEC in left:
            if not server.spec:
                raise _Conflict("its request spec is gone")
            hv_type = left.pop(properties.REQUEST_SPEC)
            self._specs[server.uuid] = server.spec.with_type(hv_type)
        for key, value in left.items():
            self._stale_ids.update(server.row_ids.get(key, ()))
            self._metadata[server.uuid, key] = value
        return True

    def execute(self, cell: sa.Connection, api: sa.Connection) -> None:
        # Nova too deletes system metadata outright instead of marking it.
        cell.execute(METADATA.delete().where(METADATA.c.id.in_(self._stale_ids)))
        new_row = {"deleted": 0, "created_at": timeutils.utcnow()}
        if rows := [
            {**new_row, "instance_uuid": uuid, "key": key, "value": value}
            for (uuid, key), value in self._metadata.items()
            if value is not None
        ]:
            cell.execute(METADATA.insert(), rows)
        if self._specs:
            api.execute(
                SPECS.update().where(SPECS.c.instance_uuid == sa.bindparam("server")),
                [{"server": uuid, "spec": spec} for uuid, spec in self._specs.items()],
            )
