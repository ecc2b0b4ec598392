"""Which hosts nova says a server was on. It also reads nova's archived rows."""

from __future__ import annotations

import collections
from collections.abc import Iterator
import datetime
import functools
import json
from typing import Any

import sqlalchemy as sa

from nova_pcicare.boundary import cells
from nova_pcicare.devices.audit.records import Stay
from nova_pcicare.devices.ledger.entries import NEVER, Query

_TIME = "%Y-%m-%dT%H:%M:%SZ"
_BUILD, _UNSHELVE = "compute__do_build_and_run_instance", "compute_unshelve_instance"
_MOVED = ("finished", "confirmed", "completed", "done")
_COLUMNS = {
    "instances": "uuid project_id host launched_on launched_at created_at deleted_at",
    "instance_extra": "instance_uuid pci_requests",
    "migrations": "id instance_uuid source_compute dest_compute status migration_type "
    "created_at updated_at",
    "instance_actions": "id instance_uuid",
    "instance_actions_events": "action_id event host created_at",
}


class NovaWord:
    def __init__(self, nova: cells.Cells) -> None:
        self._nova = nova
        self._hosts = {s.host for s in nova.services if s.binary == cells.COMPUTE}

    @property
    def unread(self) -> dict[str, str]:
        return {
            f"cell {name}": f"Its database cannot be read: {why}."
            for name, why in self._nova.unreadable.items()
        }

    def has_host(self, host: str) -> bool:
        return host in self._hosts

    def stays(self, query: Query) -> list[Stay]:
        return [
            stay
            for prefix in ("", "shadow_")
            for stay in self._nova.read_each(functools.partial(_read, query, prefix))
            if (query.since or "") <= stay.until
            and stay.since <= (query.until or NEVER)
        ]


def _table(prefix: str, name: str) -> Any:
    columns = (
        sa.column(column, sa.DateTime if column.endswith("_at") else None)
        for column in _COLUMNS[name].split()
    )
    return sa.table(prefix + name, *columns)


def _read(query: Query, prefix: str, database: Any) -> list[Stay]:
    servers, extra, moves, actions, events = (_table(prefix, n) for n in _COLUMNS)
    asked = _conditions(query, servers.c)
    uuids = sa.select(servers.c.uuid).where(*asked)

    def by_server(select: Any, column: Any) -> dict[str, list[Any]]:
        found = collections.defaultdict(list)
        for row in database.execute(select.where(column.in_(uuids))):
            found[row.instance_uuid].append(row)
        return found

    with_alias = sa.select(extra).where(extra.c.pci_requests.contains("alias_name"))
    requests = by_server(with_alias, extra.c.instance_uuid)
    moved = by_server(sa.select(moves).order_by(moves.c.id), moves.c.instance_uuid)
    starts = sa.select(actions.c.instance_uuid, events).where(
        actions.c.id == events.c.action_id, events.c.event.in_((_BUILD, _UNSHELVE))
    )
    started = by_server(starts, actions.c.instance_uuid)
    found: list[Stay] = []
    for server in database.execute(sa.select(servers).where(*asked)):
        its_moves = moved[server.uuid]
        # Nova keeps only the present flavor's requests.
        resized = any(move.migration_type == "resize" for move in its_moves)
        if resized or any(map(_asks_for_a_device, requests[server.uuid])):
            found += _stays(server, its_moves, started[server.uuid], resized)
    return found


def _conditions(query: Query, server: Any) -> list[Any]:
    found = []
    if query.server:
        found.append(server.uuid == query.server)
    if query.project:
        found.append(server.project_id.in_({query.project, query.project.lower()}))
    if query.since:
        since = datetime.datetime.strptime(query.since, _TIME)
        found.append(sa.or_(server.deleted_at.is_(None), server.deleted_at >= since))
    return found


def _asks_for_a_device(extra: Any) -> bool:
    """A request without an alias is a network port's."""
    return any(request.get("alias_name") for request in json.loads(extra.pci_requests))


def _stays(
    server: Any, moves: list[Any], starts: list[Any], resized: bool
) -> Iterator[Stay]:
    done = [move for move in moves if move.status in _MOVED]
    ran_on = {move.source_compute for move in moves} | {m.dest_compute for m in done}
    ran_on |= {server.host} if server.launched_at else set()
    arrivals = [(start.host, start.created_at) for start in starts]
    arrivals += [(move.dest_compute, move.created_at) for move in moves]
    others = (ran_on | {server.launched_on}) - {host for host, _ in arrivals}
    arrivals += [(host, server.created_at) for host in others]
    for host, since in arrivals:
        ends = [
            move.updated_at or move.created_at
            for move in done
            if move.source_compute == host != move.dest_compute
            and move.created_at >= since
        ]
        ends += [
            s.created_at
            for s in starts
            if s.event == _UNSHELVE and s.created_at > since
        ]
        ends += [server.deleted_at] if server.deleted_at else []
        until = min(ends).strftime(_TIME) if ends else NEVER
        if host:
            period = since.strftime(_TIME), until
            certain = host in ran_on and not resized
            yield Stay(server.uuid, server.project_id, host, *period, certain)
