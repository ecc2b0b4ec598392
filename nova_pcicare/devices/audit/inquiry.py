"""Answers an auditor's question from hosts' journals, or from the archive."""

from __future__ import annotations

from collections.abc import Callable
import dataclasses
from typing import Any

from nova_pcicare.devices.ledger.entries import MOST_SERIALS, Query, folded
from nova_pcicare.devices.rules import tenancies
from nova_pcicare.devices.rules.events import Entry
from nova_pcicare.devices.rules.tenancies import ERASED, Tenancy

COLUMNS = (
    *("server_uuid", "project_id", "host", "address", "serial", "outcome"),
    *("claimed_at", "released_at", "cause", "erased_at", "level", "method"),
    *("certificate", "signed", "later_servers", "detail"),
)


@dataclasses.dataclass
class Answer:
    tenancies: list[Tenancy]
    #: Unerased, and perhaps of the project that was asked about.
    of_unknown_project: list[Tenancy]


def answer(
    query: Query,
    spans: Callable[[Query], list[Entry]],
    has_ended: Callable[[str], bool] = lambda chain: False,
) -> Answer:
    """``has_ended`` says that a chain's ledger was lost, and another took over."""
    entries = spans(query)
    found = tenancies.trace(entries)
    moved = [
        tenancy
        for tenancy in found
        if tenancy.has_departed
        or (not tenancy.erase and has_ended(tenancy.last["chain"]))
    ]
    # Another ledger may have the rest of their story.
    if serials := sorted({tenancy.serial for tenancy in moved if tenancy.serial}):
        since = min(tenancy.first["time"] for tenancy in moved)
        for start in range(0, len(serials), MOST_SERIALS):
            some = serials[start : start + MOST_SERIALS]
            entries += spans(Query(serials=some, since=since))
        found = tenancies.trace(entries)
    found = [tenancy for tenancy in found if _matches(tenancy, query)]
    if not query.project:
        return Answer(found, [])
    return Answer(
        [t for t in found if folded(t.project_id) == folded(query.project)],
        [t for t in found if t.project_id is None and t.outcome != ERASED],
    )


def _matches(tenancy: Tenancy, query: Query) -> bool:
    erase = tenancy.erase
    return (
        folded(query.server) in (None, folded(tenancy.server_uuid))
        and (not query.serials or folded(tenancy.serial) in map(folded, query.serials))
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
