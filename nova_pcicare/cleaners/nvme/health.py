"""A drive's SMART counters over one tenancy, and the limits for them."""

from __future__ import annotations

from collections.abc import Iterator
import dataclasses

from nova_pcicare.cleaners import base
from nova_pcicare.cleaners.nvme.drive import Drive, optional
from nova_pcicare.cleaners.nvme.settings import Settings
from nova_pcicare.hardware.nvme import logs, pages
from nova_pcicare.hardware.nvme.logs import Health

CHECKPOINT_KEY = "health"


def read(drive: Drive) -> Health:
    return Health.decode(drive.do.health_log())


def write_counters(drive: Drive) -> base.WriteCounters | None:
    counts = optional(lambda: logs.write_counts(drive.do.health_log()))
    return base.WriteCounters(*counts) if counts else None


def on_return(drive: Drive, job: base.Job) -> Health:
    """Return the counters as the tenant left them, before any attempt of ours."""
    if CHECKPOINT_KEY in job.checkpoint:
        return Health(**job.checkpoint[CHECKPOINT_KEY])
    found = read(drive)
    job.save_checkpoint({**job.checkpoint, CHECKPOINT_KEY: dataclasses.asdict(found)})
    return found


def summary(before: Health | None, returned: Health, now: Health) -> base.Json:
    """Its field names are a public format."""
    return {
        "tenant_bytes_written": _growth(before, returned, "bytes_written"),
        "tenant_bytes_read": _growth(before, returned, "bytes_read"),
        "new_media_errors": _growth(before, now, "media_errors"),
        "before_tenancy": dataclasses.asdict(before) if before else None,
        "after_tenancy": dataclasses.asdict(returned),
        "after_clean": dataclasses.asdict(now),
    }


def problems(before: Health, now: Health, limits: Settings) -> Iterator[str]:
    if now.percent_used > limits.max_wear:
        yield (
            f"The drive has used {now.percent_used}% of its rated endurance. Replace "
            f"it, or raise [pcicare] nvme_max_wear_percent from {limits.max_wear}."
        )
    if now.spare_percent is not None and now.spare_percent < limits.min_spare:
        yield (
            f"The drive has {now.spare_percent}% of its spare flash left. Replace it, "
            f"or lower [pcicare] nvme_min_spare_percent from {limits.min_spare}."
        )
    new = now.media_errors - before.media_errors
    if new > limits.max_new_errors:
        yield (
            f"The drive has had {new} new media errors, and [pcicare] "
            f"nvme_max_new_media_errors is {limits.max_new_errors}. Replace it, or "
            "release it to accept them."
        )


def faults(warnings: list[str]) -> list[str]:
    """An erase heats a healthy drive, and a tenant can move the threshold."""
    return [one for one in warnings if one != pages.TEMPERATURE_WARNING]


def critical(warnings: list[str]) -> str:
    return f"SMART critical warning: {', '.join(warnings)}. Replace the drive."


def _growth(before: Health | None, after: Health, counter: str) -> int | None:
    grown = getattr(after, counter) - getattr(before, counter) if before else -1
    return grown if grown >= 0 else None
