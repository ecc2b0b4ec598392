"""Answers an auditor's question from hosts' journals, or from the archive."""

from __future__ import annotations

from collections.abc import Collection
import dataclasses
from typing import Any

from nova_pcicare.devices.audit import doubts, gone_hosts, tenancies
from nova_pcicare.devices.audit.doubts import Doubt
from nova_pcicare.devices.audit.paths import Paths
from nova_pcicare.devices.audit.records import Holding, Records
from nova_pcicare.devices.audit.tenancies import ERASED, Tenancy
from nova_pcicare.devices.ledger.entries import MOST_SERIALS, Query, folded
from nova_pcicare.devices.rules.events import Entry

#: Exit statuses. 1 is an error, and 2 a mistake in the arguments.
NOT_ERASED, INCOMPLETE = 3, 4
COLUMNS = (
    *("server_uuid", "project_id", "host", "address", "serial", "outcome"),
    *("claimed_at", "released_at", "cause", "erased_at", "level", "method"),
    *("certificate", "signed", "later_servers", "detail"),
)


@dataclasses.dataclass
class Answer:
    tenancies: list[Tenancy]
    #: Whatever could hide a row, but for hosts that were not heard.
    doubts: list[Doubt]
    #: The earliest and the latest time at which a host's records begin.
    begins: tuple[str, str] | None
    all_heard: bool

    @property
    def status(self) -> int:
        if any(tenancy.outcome != ERASED for tenancy in self.tenancies):
            return NOT_ERASED
        complete = self.tenancies and self.all_heard and not self.doubts
        return 0 if complete else INCOMPLETE


def answer(query: Query, source: Records, hosts: Collection[str] = ()) -> Answer:
    """``hosts`` narrows the question to the data that was written on those."""
    found, doubted = _checked(query, source)
    stays = [] if query.serials else source.stays(query)
    if query.project:
        project = folded(query.project)
        theirs = {stay.server_uuid for stay in stays}
        for tenancy in found:
            if tenancy.project_id is None and tenancy.server_uuid in theirs:
                tenancy.project_id = query.project
            elif tenancy.project_id is None and tenancy.outcome != ERASED:
                why = "the project of this server, whose data is not erased, is not "
                why += f"on record: {tenancy.server_uuid}"
                doubted.append(Doubt(tenancy.first["host"], "unknown-project", why))
        found = [tenancy for tenancy in found if folded(tenancy.project_id) == project]
    breaks = source.breaks({stay.host for stay in stays})
    doubted += doubts.about_breaks(query, found, stays, breaks)
    untracked_on = {doubt.host for doubt in doubted}
    doubted += doubts.about_contents(query, found, untracked_on, source.holdings(query))
    if gone := source.gone_drives():
        gone_hosts.account(query, found, gone)
        doubted += gone_hosts.doubts(query, gone)
    if hosts:
        found = [tenancy for tenancy in found if tenancy.first["host"] in hosts]
        doubted = [doubt for doubt in doubted if doubt.host in hosts]
    return Answer(
        found,
        sorted(set(doubted)),
        source.begins(hosts),
        all_heard=not source.silent,
    )


def _checked(query: Query, source: Records) -> tuple[list[Tenancy], list[Doubt]]:
    """Trace the tenancies, and again without each record that fails its check."""
    entries = source.spans(query)
    found = tenancies.trace(Paths(entries))
    holdings = _follow_moved(found, source, entries)
    doubted: list[Doubt] = []
    checked: set[str] = set()
    while True:
        if holdings or doubted:
            found = tenancies.trace(Paths(entries, holdings, source.has_ended))
        # A row that says that data is still there vouches for nothing.
        rows = [tenancy for tenancy in found if _matches(tenancy, query)]
        idle = {
            e["id"] for t in rows if not (t.erase or t.departure) for e in t.entries
        }
        idle -= {e["id"] for t in rows if t.erase for e in t.entries}
        due = [e for e in entries if e["id"] not in idle and e["id"] not in checked]
        flaws = source.flaws(due)
        checked.update(entry["id"] for entry in due)
        for entry in due:
            if entry["id"] in flaws.altered:
                why = f"record {entry['id']} fails its check, and is set aside"
                doubted.append(Doubt(entry["host"], "altered", why))
            elif entry["id"] in flaws.unsigned:
                why = "no signature covers some of the records"
                doubted.append(Doubt(entry["host"], "unsigned", why))
        if not flaws.altered:
            return rows, doubted
        entries = [entry for entry in entries if entry["id"] not in flaws.altered]


def _follow_moved(
    found: list[Tenancy], source: Records, entries: list[Entry]
) -> list[Holding]:
    """Add what other ledgers have of the drives that left. Return where they are."""
    moved = [
        tenancy
        for tenancy in found
        if not tenancy.erase
        and (tenancy.departure or source.has_ended(tenancy.last["chain"]))
    ]
    serials = sorted({tenancy.serial for tenancy in moved if tenancy.serial})
    holdings: list[Holding] = []
    for start in range(0, len(serials), MOST_SERIALS):
        since = min(tenancy.first["time"] for tenancy in moved)
        query = Query(serials=serials[start : start + MOST_SERIALS], since=since)
        entries += source.spans(query)
        holdings += source.holdings(query)
    return holdings


def _matches(tenancy: Tenancy, query: Query) -> bool:
    erase = tenancy.erase
    return (
        folded(query.server) in (None, folded(tenancy.server_uuid))
        and query.covers(tenancy.serial)
        and not (query.since and erase and erase["time"] < query.since)
        and not (query.until and tenancy.first["time"] > query.until)
    )


def describe(tenancy: Tenancy) -> dict[str, Any]:
    first, released, erase = tenancy.first, tenancy.released or {}, tenancy.erase or {}
    its_own = erase.get("server_uuid") == tenancy.server_uuid
    return {
        "server_uuid": tenancy.server_uuid,
        "project_id": tenancy.project_id,
        "host": first["host"],
        "address": first["address"],
        "serial": tenancy.serial,
        "outcome": tenancy.outcome,
        "claimed_at": first["time"] if first["event"] == "claimed" else None,
        "released_at": released.get("time"),
        "cause": released.get("cause") or (erase.get("cause") if its_own else None),
        "erased_at": erase.get("time"),
        "level": erase.get("level"),
        "method": erase.get("method"),
        "certificate": erase.get("id"),
        "signed": "public_key" in erase if erase else None,
        "later_servers": tenancy.later_servers,
        "detail": tenancy.detail,
    }
