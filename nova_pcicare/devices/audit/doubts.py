"""Names whatever could hide a row of an answer.

"All erased" is a claim about everything, so it needs a complete record.
"""

from __future__ import annotations

import collections
from collections.abc import Collection, Iterable, Iterator, Sequence
import math
from typing import NamedTuple

from nova_pcicare.devices.audit import records
from nova_pcicare.devices.audit.records import Break, Holding, Stay
from nova_pcicare.devices.audit.tenancies import Tenancy
from nova_pcicare.devices.ledger.entries import NEVER, Query
from nova_pcicare.devices.rules.states import Cause

_LIVES_ON = (Cause.MOVE, Cause.SHELVE, Cause.EVACUATE)


class Doubt(NamedTuple):
    host: str
    #: One word, for programs and for those who may not see other tenants' affairs.
    kind: str
    detail: str


def about_contents(
    query: Query,
    rows: Sequence[Tenancy],
    untracked_on: Collection[str],
    holdings: Iterable[Holding],
) -> Iterator[Doubt]:
    """Check the rows against what is on the drives now.

    ``untracked_on`` has the hosts where the data may have come to a drive unrecorded.
    """
    unerased = {
        (row.last["drive_id"], row.server_uuid) for row in rows if not row.erase
    }
    # A ledger does not learn that a drive which left it was erased elsewhere.
    followed = {
        (entry["drive_id"], row.server_uuid)
        for row in rows
        if row.erase and row.erase["chain"] != row.first["chain"]
        for entry in row.entries
        if entry["chain"] != row.erase["chain"]
    }
    for drive in holdings:
        if not (drive.data and query.covers(drive.serial)):
            continue
        theirs = query.is_about(drive.server_uuid, drive.project_id)
        if drive.data == records.SERVER:
            stay = drive.drive_id, drive.server_uuid
            on_record = stay in unerased or (stay in followed and not drive.present)
            # What is on a drive now may have come after the period.
            if on_record or query.until or not theirs:
                continue
            kind, why = "contents", f"has data of server {drive.server_uuid}"
        elif drive.data == records.UNKNOWN:
            elsewhere = drive.host not in untracked_on and not theirs
            if query.server and elsewhere:
                continue
            kind, why = "unknown-contents", f"has unknown contents: {drive.why}"
        elif query.serials:
            kind, why = "contents", str(drive.why)
        else:
            continue  # Who had such a drive is a matter of its rows, and of breaks.
        name = f"drive {drive.serial}" if drive.serial else "the drive"
        place = "in" if drive.present else "that left"
        yield Doubt(drive.host, kind, f"{name} {place} {drive.address} {why}")


def about_breaks(
    query: Query,
    rows: Sequence[Tenancy],
    stays: Sequence[Stay],
    breaks: Iterable[Break],
) -> Iterator[Doubt]:
    """Name the times without records in which the data may have come to a drive."""
    rows_on, stays_on = collections.defaultdict(list), collections.defaultdict(list)
    for row in rows:
        rows_on[row.first["host"]].append(row)
        rows_on[row.first["chain"]].append(row)
    for stay in stays:
        stays_on[stay.host].append(stay)
    recorded = {(row.server_uuid, row.first["host"]) for row in rows}
    explained = set()
    for gap in breaks:
        if gap.until < (query.since or "") or gap.since > (query.until or NEVER):
            continue
        servers = {
            stay.server_uuid
            for stay in stays_on.get(gap.host, ())
            if _may_be_hidden(stay, gap, (stay.server_uuid, stay.host) in recorded)
        }
        explained |= {(server, gap.host) for server in servers}
        nearby = rows_on.get(gap.chain or gap.host, ())
        servers |= {row.server_uuid for row in nearby if _spans(row, gap)}
        # Nova forgets deleted servers, so its word cannot clear a project or a period.
        anyone = gap.had_tenants and not query.server
        if servers or (anyone and (not query.serials or gap.host in rows_on)):
            yield Doubt(gap.host, "break", gap.why + _naming(servers))
    yield from _about_unrecorded(query, rows, stays, recorded | explained)


def _about_unrecorded(
    query: Query,
    rows: Sequence[Tenancy],
    stays: Sequence[Stay],
    accounted_for: set[tuple[str, str]],
) -> Iterator[Doubt]:
    """These need no clock, and no break that a host has noticed."""
    for row in rows:
        if row.began_unseen and row.first["time"] >= (query.since or ""):
            why = f"server {row.server_uuid} had its drive before any record of it"
            yield Doubt(row.first["host"], "unrecorded", why)
    if query.since or query.until:
        return
    had_drives = {row.server_uuid for row in rows}
    for server, _, host, _, _, certain in stays:
        if certain and server in had_drives and (server, host) not in accounted_for:
            why = f"nova says that server {server} was there, and no record does"
            yield Doubt(host, "unrecorded", why)


def about_other_hosts(rows: Sequence[Tenancy]) -> Iterator[Doubt]:
    """For an answer from one host, to a question that did not name it."""
    for row in rows:
        if row.first.get("moved") or (row.released or {}).get("cause") in _LIVES_ON:
            why = f"server {row.server_uuid} has moved, so another host may have its "
            why += "data too. Ask a controller"
            yield Doubt(row.first["host"], "unrecorded", why)


def _may_be_hidden(stay: Stay, gap: Break, recorded: bool) -> bool:
    """If the host has a record of the server, only another whole stay can be."""
    if recorded:
        return gap.since < stay.since and stay.until < gap.until
    return overlaps(stay, gap)


def overlaps(stay: Stay, gap: Break) -> bool:
    return stay.since <= gap.until and gap.since <= stay.until


def _spans(row: Tenancy, gap: Break) -> bool:
    """A server that lived through a break may have had another drive during it."""
    first, erase = row.first, row.erase
    end = erase["position"] if erase and erase["chain"] == gap.chain else math.inf
    return bool(first["chain"] == gap.chain and first["position"] < gap.position < end)


def _naming(servers: set[str]) -> str:
    if not servers:
        return ""
    others = f" and {len(servers) - 1} more" if len(servers) > 1 else ""
    return f". Server {min(servers)}{others} may have had a drive there, unrecorded"
