"""The archive as the source of an answer. It checks records as they are used."""

from __future__ import annotations

from collections.abc import Collection, Iterable
import functools
import json

from nova_pcicare.devices.audit import archived_gone, doubts, records
from nova_pcicare.devices.audit.archive import Archive, now
from nova_pcicare.devices.audit.host_records import Nova
from nova_pcicare.devices.audit.records import Break, Flaws, GoneDrive, Holding, Stay
from nova_pcicare.devices.ledger import signing
from nova_pcicare.devices.ledger.entries import NEVER, Query, brief, folded
from nova_pcicare.devices.rules.events import Entry

_BREAKS = f"SELECT {', '.join(Break._fields)}"
_AMONG = "host IN (SELECT value FROM json_each(?))"
_MOST_KEPT = 2000


class ArchiveRecords:
    def __init__(self, archive: Archive, silent: dict[str, str]) -> None:
        self._archive, self._run = archive, archive.connection.execute
        self.silent = silent
        #: The IDs that a good signature fixes, by itself or through its chain.
        self._vouched_for: set[str | None] = set()
        self._uncovered: set[str] = set()
        #: Whole records by position, so that a check need not read them again.
        self._read: dict[int, Entry] = {}

    def spans(self, query: Query) -> list[Entry]:
        found = []
        for position, entry in self._archive.whole_spans(query):
            found.append(brief(entry, position))
            if len(self._read) < _MOST_KEPT:
                self._read[position] = entry
        return found

    def holdings(self, query: Query) -> list[Holding]:
        if query.serials:
            marks = ", ".join(["lower(?)"] * len(query.serials))
            where, values = f"lower(serial) IN ({marks})", list(query.serials)
        elif name := query.server or query.project:
            column = "server_uuid" if query.server else "project_id"
            where, values = (
                f"data = ? OR lower({column}) = lower(?)",
                [records.UNKNOWN, name],
            )
        else:
            where, values = "data IN (?, ?)", [records.UNKNOWN, records.SERVER]
        return self._archive.holdings(where, *values)

    def breaks(self, visited: Collection[str]) -> list[Break]:
        query = f"{_BREAKS} FROM breaks WHERE had_tenants OR {_AMONG}"
        return list(map(Break._make, self._run(query, [json.dumps(list(visited))])))

    def begins(self, hosts: Collection[str]) -> tuple[str, str] | None:
        first, last = self._run(
            "SELECT min(until), max(until) FROM (SELECT min(until) AS until FROM breaks"
            f" WHERE since = '' AND until != ? AND why != ? AND (? OR {_AMONG})"
            " GROUP BY host)",
            (NEVER, records.GONE, not hosts, json.dumps(list(hosts))),
        ).fetchone()
        return (first, last) if first else None

    def stays(self, query: Query) -> list[Stay]:
        tests = {
            "server_uuid = ?": folded(query.server),
            "project_id = ?": folded(query.project),
            "until >= ?": query.since,
            "since <= ?": query.until,
        }
        given = {test: value for test, value in tests.items() if value}
        where = " AND ".join(["1", *given])
        rows = self._run(f"SELECT * FROM stays WHERE {where}", list(given.values()))
        return list(map(Stay._make, rows))

    def gone_drives(self) -> list[GoneDrive]:
        return archived_gone.read(self._archive)

    def has_ended(self, chain: str) -> bool:
        return chain not in self._current_chains

    @functools.cached_property
    def _current_chains(self) -> set[str]:
        query = "SELECT json_extract(cursor, '$[0]') FROM hosts WHERE expected"
        return {chain for (chain,) in self._run(query)}

    def flaws(self, entries: Iterable[Entry]) -> Flaws:
        altered, unsigned = set(), set()
        # Newest first, since a signature also fixes the record before it.
        for listed in sorted(entries, key=lambda each: -each["position"]):
            position = listed["position"]
            entry = self._read.get(position) or self._archive.at(position)
            if not self._holds(entry):
                altered.add(listed["id"])
            elif not (entry["id"] in self._vouched_for or self._is_covered(entry)):
                unsigned.add(entry["id"])
        return Flaws(altered, unsigned)

    def _holds(self, entry: Entry) -> bool:
        fixed = str(entry.get("id")) in self._vouched_for
        if signing.flaw(entry, vouched_for=fixed):
            return False
        if not fixed and (key := entry["public_key"]):
            query = "SELECT 1 FROM keys WHERE host = ? AND key = ?"
            if not self._run(query, (entry["host"], key)).fetchone():
                return False
        if fixed or entry["public_key"]:
            self._vouched_for.update((entry["id"], entry["previous"]))
        return True

    def _is_covered(self, entry: Entry) -> bool:
        """Is a later signed record chained to this unsigned one?"""
        passed: list[str] = []
        following: Entry | None = entry
        while following and following["id"] not in self._uncovered:
            if following["id"] in self._vouched_for:
                self._vouched_for.update(passed)
                return True
            passed.append(following["id"])
            following = self._after(following)
        self._uncovered.update(passed)
        return False

    def _after(self, entry: Entry) -> Entry | None:
        rows = self._run(
            "SELECT entry FROM journal WHERE chain = ? AND sequence = ?",
            (entry["chain"], entry["sequence"] + 1),
        )
        found = (json.loads(text) for (text,) in rows.fetchall())
        linked = (each for each in found if each.get("previous") == entry["id"])
        return next(filter(self._holds, linked), None)


def keep_stays(archive: Archive, nova: Nova) -> None:
    """Keep nova's word of who was on a host during a break, before nova forgets."""
    run, started = archive.connection.execute, now()
    due = "FROM breaks WHERE asked IS NULL OR until = ?"
    rows = run(f"{_BREAKS}, coalesce(asked, since) {due}", (NEVER,)).fetchall()
    if not rows:
        return
    breaks: dict[str, list[Break]] = {}
    for *fields, _ in rows:
        breaks.setdefault(fields[0], []).append(Break(*fields))
    found = nova.stays(Query(since=min(row[-1] for row in rows) or None))
    with archive.writing():
        for stay in found:
            if any(doubts.overlaps(stay, gap) for gap in breaks.get(stay.host, ())):
                kept = stay._replace(project_id=folded(stay.project_id) or "")
                run("REPLACE INTO stays VALUES (?, ?, ?, ?, ?, ?)", kept)
        for host in () if nova.unread else breaks:
            run("UPDATE breaks SET asked = ? WHERE host = ?", (started, host))
