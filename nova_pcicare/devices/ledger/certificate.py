"""The record of one clean. Its field names are a public format."""

from __future__ import annotations

import datetime
from importlib import metadata
from typing import Any

from nova_pcicare.cleaners.base import Device
from nova_pcicare.cleaners.chain import Outcome
from nova_pcicare.devices.rules.drive import Drive
from nova_pcicare.devices.rules.settings import Settings
from nova_pcicare.hardware import pci_vendors

#: The ``nvme`` cleaner's methods, as NIST SP 800-88 names them.
_TECHNIQUES = {
    "sanitize-crypto": "cryptographic erase",
    "format-crypto": "cryptographic erase",
    "sanitize-block": "block erase",
    "sanitize-overwrite": "overwrite",
    "write-zeroes": "overwrite",
    "format-user-data": "user data erase",
}
_NVME_CLASS, _STORAGE_CLASSES = "010802", "01"
#: Read at the start, since pip may install another version while this one runs.
_VERSION = metadata.version("nova-pcicare")


def timestamp(seconds: float) -> str:
    moment = datetime.datetime.fromtimestamp(seconds, datetime.timezone.utc)
    return moment.strftime("%Y-%m-%dT%H:%M:%SZ")


def issue(
    settings: Settings,
    device: Device,
    kind: str | None,
    drive: Drive,
    outcome: Outcome,
    duration: float,
) -> dict[str, Any]:
    """Describe the clean that took ``drive`` out of the cleaning state."""
    report, server = outcome.report, drive.server_uuid
    serial = report.serial or drive.serial
    return {
        "host": settings.host,
        "address": device.address,
        "provider_uuid": device.provider_uuid,
        "vendor_id": device.vendor_id,
        "product_id": device.product_id,
        "model": report.model,
        "serial": serial or None,
        "firmware": report.firmware,
        "capacity_bytes": report.capacity_bytes,
        "cleaner": drive.slot.cleaner,
        "method": report.method,
        "level": report.level,
        "verification": report.verification,
        "started_at": timestamp(drive.since),
        "finished_at": timestamp(drive.since + duration),
        "duration_seconds": round(duration, 3),
        "attempt": drive.attempt.failures + 1,
        "server_uuid": server,
        "project_id": drive.project_id,
        "cause": drive.cause.value if drive.cause else None,
        "unfit_reason": report.unfit_reason,
        "output": report.output,
        "resource_class": device.resource_class or None,
        "kind": kind,
        "health": report.health,
        "steps": outcome.steps,
        "manufacturer": pci_vendors.name(device.vendor_id),
        "property_number": settings.property_numbers.get((serial or "").casefold()),
        "media_type": _media_type(device),
        "media_source": f"OpenStack server {server}" if server else "no known server",
        "technique": _TECHNIQUES.get(report.method, report.method),
        "tool": "nova-pcicare",
        "tool_version": _VERSION,
        "responsible": settings.responsible,
        "location": settings.location,
    }


def _media_type(device: Device) -> str:
    if device.pci_class == _NVME_CLASS:
        return "NVMe drive"
    storage = device.pci_class.startswith(_STORAGE_CLASSES)
    return "PCI storage device" if storage else "PCI device"
