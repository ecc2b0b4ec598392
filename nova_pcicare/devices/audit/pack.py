"""An evidence pack: an answer and its signed records, and nothing of other tenants."""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterator, Mapping
import re
from typing import Any

from nova_pcicare.devices.audit import inquiry
from nova_pcicare.devices.audit.tenancies import ERASED, Tenancy
from nova_pcicare.devices.ledger.entries import Query, is_erase
from nova_pcicare.devices.rules.events import Entry, Event

#: As JSON. Its field ``pack`` has its format.
Pack = dict[str, Any]

#: Other records have operators' reasons, which may speak of anyone.
_EVENTS = (Event.CLAIMED, Event.RELEASED, Event.ERASED, Event.DEPARTED, Event.RETIRED)
_COLUMNS = (
    *("server_uuid", "project_id", "host", "serial", "outcome"),
    *("claimed_at", "erased_at", "level", "certificate"),
)
_UUID = re.compile("[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def make(
    query: Query,
    answer: inquiry.Answer,
    whole: Callable[[list[Entry]], list[Entry]],
    about: Mapping[str, Any],
) -> Pack:
    """``whole`` fetches the records of these briefs. ``about`` has what was read."""
    briefs = {
        entry["id"]: entry
        for row in answer.tenancies
        for entry in row.entries
        if entry["event"] in _EVENTS and _is_theirs(entry, row)
    }
    servers = {entry.get("server_uuid") for entry in briefs.values()}
    records = [
        record
        for record in whole(list(briefs.values()))
        if servers.issuperset(_UUID.findall(record.get("note") or ""))
    ]
    included = {record["id"] for record in records}
    doubts = collections.Counter(doubt.kind for doubt in answer.doubts)
    if not answer.all_heard:
        doubts["silent"] = 1
    return {
        "pack": 1,
        "question": {
            n: getattr(query, n) for n in ("server", "project", "since", "until")
        }
        | {"serial": ", ".join(query.serials) or None},
        **about,
        "begins": answer.begins,
        "doubts": sorted(doubts),
        "rows": [_row(row, included) for row in answer.tenancies],
        "records": records,
    }


def _is_theirs(entry: Entry, row: Tenancy) -> bool:
    if entry.get("server_uuid") in (None, row.server_uuid):
        return True
    return row.project_id is not None and entry.get("project_id") == row.project_id


def _row(tenancy: Tenancy, included: set[str]) -> dict[str, Any]:
    described = inquiry.describe(tenancy)
    row = {name: described[name] for name in _COLUMNS}
    if row["certificate"] not in included:
        row["certificate"] = None
    return row | {"fate": (tenancy.departure or {}).get("fate")}


def finding(pack: Pack) -> str:
    rows = pack["rows"]
    if left := sum(row["outcome"] != ERASED for row in rows):
        return (
            f"Not all erased: {left} of {len(rows)} are not, or were not before reuse."
        )
    if not rows:
        return "No record matches. That does not mean that anything was erased."
    if pack["doubts"]:
        return "Incomplete: all that is on record was erased, but there may be more."
    return "All erased."


def unproven(pack: Pack) -> Iterator[str]:
    """Name each row that says more than the pack's records do."""
    by_id = {record["id"]: record for record in pack["records"]}
    first_seen: dict[tuple[Any, ...], Entry] = {}
    for record in sorted(pack["records"], key=lambda each: each["sequence"]):
        server = record["server_uuid"]
        first_seen[server, record["host"], record["time"]] = record
        first_seen.setdefault((server, record["host"], None), record)
    for number, row in enumerate(pack["rows"], start=1):
        claim = first_seen.get((row["server_uuid"], row["host"], row["claimed_at"]))
        erase = by_id.get(row["certificate"])
        if claim and not _is_asked_about(claim, pack["question"]):
            yield f"Row {number} is not of the server or project that was asked about."
        if row["outcome"] == ERASED and not (
            claim and erase and _proves(erase, row, claim)
        ):
            yield f"Row {number} says erased, and no record in the pack shows that."


def _is_asked_about(claim: Entry, question: Mapping[str, Any]) -> bool:
    """The claim of a server that was found running names no project."""
    query = Query(question["server"], question["project"])
    return query.is_about(claim["server_uuid"], claim["project_id"] or query.project)


def _proves(erase: Entry, row: Mapping[str, Any], claim: Entry) -> bool:
    stated = row["serial"], row["erased_at"], row["level"]
    if stated != (erase["serial"], erase["time"], erase.get("level")):
        return False
    if erase["server_uuid"] == row["server_uuid"]:
        later = True
    elif erase["chain"] == claim["chain"]:
        later = (
            erase["drive_id"] == claim["drive_id"]
            and erase["sequence"] > claim["sequence"]
        )
    else:
        later = erase["serial"] == claim["serial"] and erase["time"] > claim["time"]
    return bool(later and is_erase(erase) and erase.get("level") != "reset")
