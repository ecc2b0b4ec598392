"""What a hold comes too late for."""

from __future__ import annotations

from collections.abc import Sequence
import itertools
from typing import Any

from nova_pcicare.devices.ledger import certificate
from nova_pcicare.devices.ledger.entries import Query, is_erase
from nova_pcicare.devices.ledger.tables import Tables
from nova_pcicare.devices.operations.host_ledger import HostLedger
from nova_pcicare.devices.rules.contents import Erased
from nova_pcicare.devices.rules.drive import Drive
from nova_pcicare.devices.rules.events import Event
from nova_pcicare.devices.rules.naming import folded
from nova_pcicare.devices.rules.states import State

_BEFORE_THESE_CONTENTS = (State.IN_USE.value, State.CLEAN.value)


def of_drive(tables: Tables, drive: Drive) -> dict[str, Any]:
    """Say whether an erase of its last contents has begun or ended, and when."""
    began, began_at, ended_at = drive.attempt.began, None, None
    proof = next(iter(tables.certificates(drive, 1)), None)
    if began:
        history = tables.events(drive, tables.retention)
        since = itertools.takewhile(
            lambda event: event["state"] not in _BEFORE_THESE_CONTENTS, history
        )
        starts = [e["time"] for e in since if e["state"] == State.CLEANING.value]
        began_at = certificate.timestamp(starts[-1]) if starts else None
    elif proof and isinstance(drive.contents, Erased) and not drive.contents.trusted:
        ended_at = proof["finished_at"]
    elif proof and proof["unfit_reason"] and proof["server_uuid"] == drive.server_uuid:
        # It ended, but the drive's word for that cannot be trusted.
        began, began_at = True, proof["started_at"]
    return {"erase_began": began, "erase_began_at": began_at, "erased_at": ended_at}


def of_servers(host: HostLedger, servers: Sequence[str]) -> list[dict[str, Any]]:
    """List the erases that took these servers' data, whoever has the drives now."""
    erases = []
    with host.ledger.reading() as tables:
        for server in servers:
            written = set()
            for entry in tables.journal.spans(Query(server)):
                its_own = folded(entry.get("server_uuid")) == folded(server)
                if its_own and entry["event"] in (Event.CLAIMED, Event.RELEASED):
                    written.add(entry["drive_id"])
                elif is_erase(entry) and entry["drive_id"] in written:
                    written.remove(entry["drive_id"])
                    drive = {name: entry.get(name) for name in ("address", "serial")}
                    erases += [
                        drive | {"server_uuid": server, "erased_at": entry["time"]}
                    ]
    return erases
