"""How many of a host's drives are in each state, and when the busy ones are back."""

from __future__ import annotations

import collections
import time
from typing import Any

from nova_pcicare.devices.ledger.tables import Tables
from nova_pcicare.devices.operations.host_ledger import HostLedger
from nova_pcicare.devices.rules import states
from nova_pcicare.devices.rules.drive import Drive
from nova_pcicare.devices.rules.states import State


def count(host: HostLedger) -> dict[str, Any]:
    """By resource class. ``back_in`` has seconds, or None where nothing tells."""
    classes: dict[str, Any] = collections.defaultdict(
        lambda: {"states": collections.Counter(), "back_in": []}
    )
    with host.ledger.reading() as tables:
        drives = tables.drives().all()
        for drive in drives:
            if not (drive.present or drive.unaccounted):
                continue
            entry = classes[drive.slot.resource_class or "unknown"]
            if not drive.present:
                entry["states"][states.DEPARTED] += 1
            elif host.settings.observe_only or drive.state is State.UNMANAGED:
                entry["states"][states.UNPROTECTED] += 1
            else:
                entry["states"][drive.status] += 1
                if (
                    drive.state in (State.DIRTY, State.CLEANING)
                    and not drive.retirement
                ):
                    entry["back_in"].append(_back_in(host, tables, drive, drives))
    return dict(classes)


def _back_in(
    host: HostLedger, tables: Tables, drive: Drive, drives: list[Drive]
) -> float | None:
    if tables.paused or not host.service_runs:
        return None
    alike = [
        other
        for other in drives
        if other.slot.resource_class == drive.slot.resource_class
    ]
    proofs = (p for each in (drive, *alike) for p in tables.certificates(each, 1))
    usual = next((float(proof["duration_seconds"]) for proof in proofs), None)
    if drive.state is State.DIRTY:
        delay = host.settings.delay_left(drive)
        return delay + (usual or 0) if delay else None
    spent = max(time.time() - drive.since, 0)
    if drive.attempt.progress:
        return spent * (1 - drive.attempt.progress) / drive.attempt.progress
    return usual - spent if usual and usual > spent else None
