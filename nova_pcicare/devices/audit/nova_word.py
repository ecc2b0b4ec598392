"""What nova's database says of the hosts that servers were on, deleted or not."""

from __future__ import annotations

import collections
from collections.abc import Iterator
import functools
import json
from typing import Any

import sqlalchemy as sa

from nova_pcicare.boundary import cells
from nova_pcicare.devices.audit import nova_rows
from nova_pcicare.devices.audit.nova_tables import PREFIXES, moment, table, timestamp
from nova_pcicare.devices.audit.records import GoneDrive, Stay
from nova_pcicare.devices.ledger.entries import NEVER, Query

_BUILD, _UNSHELVE = "compute__do_build_and_run_instance", "compute_unshelve_instance"
_TABLES = (
    *("instances", "instance_extra", "migrations"),
    *("instance_actions", "instance_actions_events"),
)
_MOVED = ("finished", "confirmed", "completed", "done")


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

    def gone_drives(self) -> list[GoneDrive]:
        return self._nova.in_each(nova_rows.gone_drives)

    def retire(self, drives: list[GoneDrive]) -> list[GoneDrive]:
        """Return those of which nova has a row, on which their fate is now noted."""
        by_key = {drive.key: drive for drive in drives}
        done = self._nova.in_each(functools.partial(nova_rows.retire, by_key))
        return [drive for drive in drives if drive.key in done]

    def stays(self, query: Query) -> list[Stay]:
        return [
            stay
            for prefix in PREFIXES
            for stay in self._nova.in_each(functools.partial(_read, query, prefix))
            if (query.since or "") <= stay.until
            and stay.since <= (query.until or NEVER)
        ]


def _read(query: Query, prefix: str, database: Any) -> list[Stay]:
    servers, extra, moves, actions, events = (table(prefix, name) for name in _TABLES)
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
        found.append(server.project_id.in_([query.project, query.project.lower()]))
    if query.since:
        since = moment(query.since)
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
        until = timestamp(min(ends)) if ends else NEVER
        if host:
            period = timestamp(since), until
            certain = host in ran_on and not resized
            yield Stay(server.uuid, server.project_id, host, *period, certain)
