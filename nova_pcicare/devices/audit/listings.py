"""Keeps each host's answers to ``device list``, ``device show`` and ``capacity``."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
import datetime
import json
import time
from typing import Any

from nova_pcicare import errors, text
from nova_pcicare.devices.audit.archive import Archive, now
from nova_pcicare.devices.audit.records import GoneDrive
from nova_pcicare.devices.ledger.entries import folded
from nova_pcicare.devices.rules import states
from nova_pcicare.hardware import pci_address

#: As the operation ``listing`` returns it.
Listing = dict[str, Any]


def store(archive: Archive, host: str, listing: Listing) -> None:
    query = "REPLACE INTO listings VALUES (?, ?, ?)"
    archive.connection.execute(query, (host, now(), json.dumps(listing)))


def collected(archive: Archive) -> dict[str, str | None]:
    """Say when the listing of each host that is still in the cloud was made."""
    query = "SELECT host, listings.heard FROM hosts LEFT JOIN listings USING (host)"
    return dict(archive.connection.execute(f"{query} WHERE expected"))


def load(archive: Archive, host: str) -> Listing | None:
    query = "SELECT heard, listing FROM listings WHERE host = ?"
    for heard, stored in archive.connection.execute(query, (host,)):
        listing, passed = dict(json.loads(stored)), age(heard)
        for row in listing["shown"]:
            row["collected_at"] = heard
        for counted in listing["capacity"].values():
            counted["back_in"] = [
                seconds - passed if seconds and seconds > passed else None
                for seconds in counted["back_in"]
            ]
        return listing
    return None


def age(timestamp: str) -> float:
    then = datetime.datetime.strptime(timestamp, "%Y-%m-%dT%H:%M:%S%z")
    return max(time.time() - then.timestamp(), 0)


def of_gone_host(drives: Sequence[GoneDrive], last: Listing | None) -> Listing:
    """``last`` is what the host itself last listed, if the archive has that."""
    known = {
        (row["address"], row["serial"] or ""): row
        for row in (last or {}).get("shown", ())
    }
    shown = [known.get(drive.key[1:], {}) | _row(drive) for drive in drives]
    listed = [row for row in shown if not row["retired"]]
    capacity: dict[str, Any] = {}
    for row in listed:
        empty = {"states": {states.DEPARTED: 0}, "back_in": []}
        counted = capacity.setdefault(row.get("resource_class") or "unknown", empty)
        counted["states"][states.DEPARTED] += 1
    devices = {"devices": listed, "observe_only": False}
    return {"list": devices, "capacity": capacity, "shown": shown}


def _row(drive: GoneDrive) -> dict[str, Any]:
    data = "no erase is on record" if drive.has_data else "it had no data"
    waiting_for = (
        f"'nova-pcicare device retire': its host has left the cloud, and {data}"
    )
    return {
        "address": drive.address,
        "state": states.RETIRED if drive.fate else states.DEPARTED,
        "since": drive.since,
        "waiting_for": None if drive.fate else waiting_for,
        "present": False,
        "serial": drive.serial or None,
        "server_uuid": drive.server_uuid,
        "project_id": drive.project_id,
        "unaccounted": not drive.fate,
        "retired": drive.fate,
        "retired_note": drive.note,
        "service_running": False,
    }


def answer(listing: Listing, operation: str, arguments: Mapping[str, Any]) -> Any:
    """Answer as the host would have."""
    if operation != "show":
        return listing[operation]
    name, rows = arguments["device"], listing["shown"]
    address, typed = pci_address.parse(name), folded(name)
    named = [
        row
        for row in rows
        if row["address"] == address
        or (
            typed and typed in (folded(row["serial"]), folded(row.get("provider_uuid")))
        )
    ]
    theirs = [
        row
        for row in rows
        if typed
        and folded(row["server_uuid"]) == typed
        and row.get("contents") != "erased"
    ]
    found = [row for row in named if row["present"]] or named or theirs
    if len(found) > 1:
        return errors.PciCareError(
            f"'{text.one_line(name)}' names several devices: "
            f"{', '.join(row['address'] for row in found)}. Use a PCI address."
        )
    return (
        found[0]
        if found
        else errors.NotHere(
            f"No one-time-use device is '{text.one_line(name)}', or has that server's "
            "data. Give a name from 'nova-pcicare device list'."
        )
    )
