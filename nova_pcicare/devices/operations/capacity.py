"""How many of a host's drives are in each state, and when the busy ones are back."""

from __future__ import annotations

import collections
import time
from typing import Any

from nova_pcicare.devices.ledger.tables import Tables
from nova_pcicare.devices.operations.host_ledger import HostLedger
from nova_pcicare.devices.rules import states
from nova_pcicare.devices.rules.record import Record
from nova_pcicare.devices.rules.states import State


def count(host: HostLedger) -> dict[str, Any]:
    """By resource class. ``back_in`` has seconds, or None where nothing tells."""
    classes: dict[str, Any] = collections.defaultdict(
        lambda: {"states": collections.Counter(), "back_in": []}
    )
    with host.ledger.reading() as tables:
        drives = tables.drives().all()
        for record in drives:
            if not (record.present or record.unaccounted):
                continue
            entry = classes[record.resource_class or "unknown"]
            if not record.present:
                entry["states"][states.DEPARTED] += 1
            elif host.settings.observe_only or record.state is State.UNMANAGED:
                entry["states"][states.UNPROTECTED] += 1
            else:
                entry["states"][record.status] += 1
                if record.state in (State.DIRTY, State.CLEANING) and not record.retired:
                    entry["back_in"].append(_back_in(host, tables, record, drives))
    return dict(classes)


def _back_in(
    host: HostLedger, tables: Tables, record: Record, drives: list[Record]
) -> float | None:
    if tables.paused or not host.service_runs:
        return None
    alike = [other for other in drives if other.resource_class == record.resource_class]
    proofs = (p for drive in (record, *alike) for p in tables.certificates(drive, 1))
    usual = next((float(proof["duration_seconds"]) for proof in proofs), None)
    if record.state is State.DIRTY:
        delay = host.settings.delay_left(record)
        return delay + (usual or 0) if delay else None
    spent = max(time.time() - record.since, 0)
    if record.progress:
        return spent * (1 - record.progress) / record.progress
    return usual - spent if usual and usual > spent else None
