"""What the end of a clean, an inspection or a reading does to a drive."""

from __future__ import annotations

from dataclasses import replace

from nova_pcicare import text
from nova_pcicare.cleaners import base
from nova_pcicare.devices.rules import gaps, lifecycle
from nova_pcicare.devices.rules.contents import Erased, Unknown
from nova_pcicare.devices.rules.drive import Become, Drive, Hold, Inspect
from nova_pcicare.devices.rules.lifecycle import Change
from nova_pcicare.devices.rules.settings import Settings
from nova_pcicare.devices.rules.states import State


def cleaned(
    drive: Drive, report: base.Report, insertion: str | None, learn_serial: bool
) -> Become:
    seal = drive.seal.renewed(report.counters)
    drive = replace(
        drive,
        serial=(learn_serial and report.serial) or drive.serial,
        sighting=replace(drive.sighting, settled_in=insertion),
        traits=tuple(sorted(report.traits)) or drive.traits,
        seal=replace(seal, fingerprint=report.fingerprint),
        baseline=drive.baseline if report.baseline is None else dict(report.baseline),
    )
    done = f"cleaned by {report.method} (level {report.level})"
    if not report.unfit_reason:
        return Become(lifecycle.erased(drive), done)
    reason = text.one_line(report.unfit_reason)
    unfit = lifecycle.with_failure(lifecycle.erased(drive, Change.QUARANTINE), reason)
    if report.doubtful:
        why = "the drive's own word on its erase cannot be trusted"
        unfit = replace(unfit, contents=Unknown(why, drive.contents.tenant))
    return Become(unfit, f"{done}, but not fit for use: {reason}")


def sealed(drive: Drive, counters: base.WriteCounters | None) -> Become:
    """Judge any gap by the counters of an idle drive, and then keep them."""
    step = gaps.closed(drive, counters)
    judged = step.drive
    if counters or not judged.seal.current:
        judged = replace(judged, seal=judged.seal.renewed(counters))
    return Become(_without_failures(judged) if drive.exposed else judged, step.note)


def inspected(drive: Drive, found: base.Inspection, data: str | None) -> Become:
    """``data`` names what is on the drive, if that must be kept."""
    relearning = drive.inspect is Inspect.LAYOUT
    learn = relearning or (drive.pristine and not (data or found.signature))
    seen = replace(
        _without_failures(drive),
        inspect=None,
        traits=tuple(sorted(found.traits)) or drive.traits,
        baseline=dict(found.layout) if learn and found.layout else drive.baseline,
    )
    if data:
        why = _unknown(data)
        unknown = lifecycle.distrusted(seen, text.one_line(f"it contains {data}"))
        kept = lifecycle.held(replace(unknown, pristine=False), seen.hold or Hold(why))
        return Become(kept, why)
    learnt = learn and found.layout
    return Become(seen, "its layout is now its baseline" if learnt else "inspected")


def found_blank(drive: Drive) -> Drive:
    if not isinstance(drive.contents, Unknown):
        return drive
    return replace(drive, contents=replace(drive.contents, has_data=False))


def forecast(
    drive: Drive, data: str | None, plan: base.Plan | base.DeviceUnfit | None
) -> str:
    if data:
        return f"hold it: {_unknown(data)}"
    if isinstance(plan, base.DeviceUnfit):
        return text.one_line(f"quarantine it: {plan}")
    if drive.inspect is Inspect.LAYOUT:
        return "take its layout as its baseline"
    if drive.state is State.CLEAN and isinstance(drive.contents, Erased):
        return "check its seal, and offer it" if drive.gap else "offer it as it is"
    how = f"by {plan.method} (level {plan.level})" if plan else "by its own method"
    return f"erase it with cleaner {drive.slot.cleaner}, {how}"


def failed(drive: Drive, error: Exception, reason: str, settings: Settings) -> Become:
    # Only a relearn gets here in these two. The reason for a quarantine stays.
    if drive.state is State.QUARANTINED:
        return Become(replace(drive, inspect=None), reason)
    if drive.state is State.HELD:
        noted = lifecycle.with_failure(drive, reason)
        return Become(replace(noted, inspect=None), reason)
    if isinstance(error, base.Interrupted):
        stopped = lifecycle.with_failure(drive, drive.attempt.failure)
        return Become(_resting(stopped), f"its clean was stopped: {reason}")
    fault = error.cause if isinstance(error, base.HostFault) else None
    drive = lifecycle.with_failure(drive, reason, fault)
    if fault or isinstance(error, base.DeviceBusy) or settings.observe_only:
        return Become(_resting(drive), f"it waits: {reason}")
    count, limit = drive.attempt.failures + 1, settings.max_clean_attempts
    drive = replace(drive, attempt=replace(drive.attempt, failures=count))
    if count >= limit or isinstance(error, base.DeviceUnfit):
        return Become(
            lifecycle.after(Change.QUARANTINE, drive),
            f"{reason}. It stays reserved until 'nova-pcicare device release'.",
        )
    note = f"attempt {count} of {limit} failed, and another follows: {reason}"
    return Become(_resting(drive), note)


def _resting(drive: Drive) -> Drive:
    if drive.state is State.CLEANING:
        return lifecycle.after(Change.STOP_ERASE, drive)
    idle = replace(drive.attempt, progress=None)
    return replace(drive, waiting_for=None, attempt=idle)


def _without_failures(drive: Drive) -> Drive:
    reason = drive.attempt.failure if drive.state is State.QUARANTINED else None
    attempt = replace(drive.attempt, failures=0, failure=reason, host_fault=None)
    return _resting(replace(drive, attempt=attempt))


def _unknown(data: str) -> str:
    return text.one_line(f"it is unknown, and contains {data}")
