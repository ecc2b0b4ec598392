"""The record of one clean. Its field names are a public format."""

from __future__ import annotations

import datetime
from typing import Any

from nova_pcicare.cleaners.base import Device
from nova_pcicare.cleaners.chain import Outcome
from nova_pcicare.devices.rules.record import Record


def timestamp(seconds: float) -> str:
    moment = datetime.datetime.fromtimestamp(seconds, datetime.timezone.utc)
    return moment.strftime("%Y-%m-%dT%H:%M:%SZ")


def issue(
    host: str,
    device: Device,
    kind: str | None,
    record: Record,
    outcome: Outcome,
    duration: float,
) -> dict[str, Any]:
    """Describe the clean that took ``record`` out of the cleaning state."""
    report = outcome.report
    return {
        "host": host,
        "address": device.address,
        "provider_uuid": device.provider_uuid,
        "vendor_id": device.vendor_id,
        "product_id": device.product_id,
        "model": report.model,
        "serial": report.serial or record.serial,
        "firmware": report.firmware,
        "capacity_bytes": report.capacity_bytes,
        "cleaner": record.cleaner,
        "method": report.method,
        "level": report.level,
        "verification": report.verification,
        "started_at": timestamp(record.since),
        "finished_at": timestamp(record.since + duration),
        "duration_seconds": round(duration, 3),
        "attempt": record.attempts + 1,
        "server_uuid": record.server_uuid,
        "project_id": record.project_id,
        "cause": record.cause.value if record.cause else None,
        "unfit_reason": report.unfit_reason,
        "output": report.output,
        "resource_class": device.resource_class or None,
        "kind": kind,
        "health": report.health,
        "steps": outcome.steps,
    }
