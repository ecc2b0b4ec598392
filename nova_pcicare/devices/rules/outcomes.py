"""Pure rules for what the end of a clean or an inspection does to a record."""

from __future__ import annotations

from nova_pcicare import text
from nova_pcicare.cleaners import base
from nova_pcicare.devices.rules.decision import Become
from nova_pcicare.devices.rules.record import Record
from nova_pcicare.devices.rules.settings import Settings
from nova_pcicare.devices.rules.states import State


def cleaned(record: Record, report: base.Report, learn_serial: bool) -> Become:
    record = record.changed(
        serial=(learn_serial and report.serial) or record.serial,
        traits=tuple(sorted(report.traits)) or record.traits,
        fingerprint=report.fingerprint,
        baseline=record.baseline if report.baseline is None else dict(report.baseline),
        host_fault=None,
    )
    done = f"cleaned by {report.method} (level {report.level})"
    if report.unfit_reason:
        reason = text.one_line(report.unfit_reason)
        unfit = record.moved(State.QUARANTINED, failure=reason, checkpoint=None)
        return Become(unfit, f"{done}, but not fit for use: {reason}")
    return Become(record.cleaned(), done)


def inspected(record: Record, found: base.Inspection, data: str | None) -> Become:
    """``data`` names what is on the drive, if that must be kept."""
    learn = record.relearning or (record.pristine and not (data or found.signature))
    seen = record.changed(
        **dict.fromkeys(
            ("inspect", "failure", "host_fault", "waiting_for", "progress")
        ),
        attempts=0,
        traits=tuple(sorted(found.traits)) or record.traits,
        baseline=dict(found.layout) if learn and found.layout else record.baseline,
    )
    if record.state is State.QUARANTINED:
        seen = seen.changed(failure=record.failure)
    if data:
        why = _unknown(data)
        return Become(
            seen.moved(seen.state, hold=seen.hold or why, pristine=False), why
        )
    learnt = learn and found.layout
    return Become(seen, "its layout is now its baseline" if learnt else "inspected")


def forecast(
    record: Record, data: str | None, plan: base.Plan | base.DeviceUnfit | None
) -> str:
    if data:
        return f"hold it: {_unknown(data)}"
    if isinstance(plan, base.DeviceUnfit):
        return text.one_line(f"quarantine it: {plan}")
    if record.relearning:
        return "take its layout as its baseline"
    if record.state is State.CLEAN:
        return "offer it as it is"
    how = f"by {plan.method} (level {plan.level})" if plan else "by its own method"
    return f"erase it with cleaner {record.cleaner}, {how}"


def failed(record: Record, error: Exception, reason: str, settings: Settings) -> Become:
    resting = State.DIRTY if record.state is State.CLEANING else record.state
    record = record.changed(
        host_fault=error.cause if isinstance(error, base.HostFault) else None
    )
    if record.state is State.QUARANTINED:
        # Only a relearn gets here. The reason for the quarantine stays.
        return Become(record.changed(inspect=None, host_fault=None), reason)
    if record.state is State.HELD:
        return Become(
            record.changed(inspect=None, failure=reason, host_fault=None), reason
        )
    if isinstance(error, base.Interrupted):
        return Become(record.moved(resting), f"its clean was stopped: {reason}")
    if record.host_fault or isinstance(error, base.DeviceBusy) or settings.observe_only:
        return Become(record.moved(resting, failure=reason), f"it waits: {reason}")
    attempts, limit = record.attempts + 1, settings.max_clean_attempts
    if attempts >= limit or isinstance(error, base.DeviceUnfit):
        return Become(
            record.moved(State.QUARANTINED, attempts=attempts, failure=reason),
            f"{reason}. It stays reserved until 'nova-pcicare device release'.",
        )
    return Become(
        record.moved(resting, attempts=attempts, failure=reason),
        f"attempt {attempts} of {limit} failed, and another follows: {reason}",
    )


def _unknown(data: str) -> str:
    return text.one_line(f"it is unknown, and contains {data}")
