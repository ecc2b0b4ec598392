"""Begins the journal with what a ledger of format 2 knew, unsigned.

A reader does this to a copy each time, so the result depends on nothing else.
"""

from __future__ import annotations

import collections
from collections.abc import Iterator
import hashlib
import json
import sqlite3

from nova_pcicare.devices.ledger import certificate, serialiser
from nova_pcicare.devices.ledger.journal import Journal
from nova_pcicare.devices.rules import events
from nova_pcicare.devices.rules.drive import Drive
from nova_pcicare.devices.rules.events import Entry, Event
from nova_pcicare.devices.rules.states import State

# How formats 1 and 2 worded these in the history.
_CLEANED, _TRUSTED = "cleaned by ", "trusted without a clean: "
_NOT_IMPORTED = (Event.IDENTIFIED, Event.TRUSTED, Event.ERASE_BEGUN)


def import_into(journal: Journal) -> None:
    connection = journal.connection
    history = _by_drive(connection, "events")
    proofs = _by_drive(connection, "certificates")
    rows = connection.execute(
        "SELECT record FROM departed UNION ALL SELECT record FROM devices"
    )
    drives = {r.drive_id: r for r in (serialiser.loads(text) for (text,) in rows)}
    for drive_id in sorted({*history, *proofs, *drives}):
        drive = drives.get(drive_id)
        past = list(_past(history[drive_id], proofs[drive_id]))
        found = [*past, *_present(drive, past)] if drive else past
        projects = {e["server_uuid"]: e["project_id"] for e in found if e["project_id"]}
        if drive and drive.project_id:
            projects[drive.server_uuid] = drive.project_id
        for entry in found:
            entry |= {"drive_id": drive_id, "imported": True}
            entry["project_id"] = projects.get(entry["server_uuid"])
            chain = hashlib.sha256(json.dumps([journal.host, entry]).encode())
            journal.append(entry, new_chain=chain.hexdigest()[:32])


def _by_drive(connection: sqlite3.Connection, table: str) -> dict[str, list[Entry]]:
    found = collections.defaultdict(list)
    for drive, address, serial, text in connection.execute(
        f"SELECT drive, address, serial, entry FROM {table} ORDER BY id"
    ):
        known = {"serial": serial or None, "project_id": None}
        # A damaged line of history must not keep the whole ledger from opening.
        try:
            found[drive or f"{address}/{serial}"].append(known | json.loads(text))
        except (ValueError, TypeError):
            continue
    return found


def _past(history: list[Entry], proofs: list[Entry]) -> Iterator[Entry]:
    """Certificates reach further back than history, so pair them from the end."""
    paired = {}
    for index, line in reversed(list(enumerate(history))):
        ours = proofs and proofs[-1]["server_uuid"] == line["server_uuid"]
        if ours and line["note"].startswith(_CLEANED):
            paired[index] = proofs.pop()
    yield from map(_erased, proofs)
    was, user = None, None
    for index, line in enumerate(history):
        state, server = line["state"], line["server_uuid"]
        facts = line | {"time": certificate.timestamp(line["time"])}
        facts["previous_state"] = was
        if index in paired:
            yield _erased(paired[index]) | {"state": state}
        elif line["note"].startswith(_TRUSTED):
            reason = line["note"].removeprefix(_TRUSTED)
            yield facts | {"event": Event.TRUSTED.value, "reason": reason}
        elif state == State.IN_USE and server != user:
            yield facts | {"event": Event.CLAIMED.value}
        elif state != State.IN_USE and user:
            yield facts | {"event": Event.RELEASED.value}
        was, user = state, server if state == State.IN_USE else None


def _erased(proof: Entry) -> Entry:
    return proof | {"event": Event.ERASED.value, "time": proof["finished_at"]}


def _present(drive: Drive, past: list[Entry]) -> Iterator[Entry]:
    """State what the record shows, in case its history was pruned."""
    last = past[-1] if past else {}
    told = last.get("server_uuid") == drive.server_uuid
    in_use = drive.state is State.IN_USE
    now = list(events.between(None, drive))
    if drive.cause and not (in_use or told):
        released = events.describe(Event.RELEASED, drive, None)
        now.insert(0, released | {"cause": drive.cause.value})
    for entry in now:
        event = entry["event"]
        repeated = told and event == last.get("event")
        if not (repeated or event in _NOT_IMPORTED):
            yield entry | {"time": certificate.timestamp(drive.since)}
