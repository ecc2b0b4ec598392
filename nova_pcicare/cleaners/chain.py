"""Runs a device's cleaner between the steps that the operator has put around it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
import dataclasses
import time
from typing import Any, NamedTuple

from nova_pcicare.cleaners import base
from nova_pcicare.hardware import writer_lock


class Step(NamedTuple):
    name: str
    cleaner: base.Cleaner


@dataclasses.dataclass(frozen=True)
class Outcome:
    #: The cleaner's, with any step's reason for a quarantine.
    report: base.Report
    #: For the certificate. The field names are a public format.
    steps: list[dict[str, Any]]


@dataclasses.dataclass(frozen=True)
class Chain:
    before: Sequence[Step]
    #: Only this one erases, as far as the certificate's level goes.
    main: Step
    after: Sequence[Step]
    #: Readies the device for a step's cleaner.
    prepare: Callable[[base.Reader, base.Device], None]

    @property
    def steps(self) -> list[Step]:
        return [*self.before, self.main, *self.after]

    def run(self, job: base.Job, still_safe: Callable[[], None]) -> Outcome:
        """Every attempt runs every step. ``still_safe`` raises to stop the next."""
        baseline: base.Json | None = None
        done, reports = [], []
        problems: list[str] = []
        for index, step in enumerate(self.steps):
            if problems and index > len(self.before):
                break  # An unfit device is still erased, but gets no more than that.
            if index:
                still_safe()
            self.prepare(step.cleaner, job.device)
            if job.stopping.is_set():
                raise base.Interrupted(f"it was stopped before step {step.name}")
            started = time.monotonic()
            report = self._run_step(index, job)
            reports.append(report)
            done.append(_describe(step, report, time.monotonic() - started))
            if report.baseline is not None:
                baseline = report.baseline
                job = dataclasses.replace(job, baseline=baseline)
            problems += filter(None, [report.unfit_reason])
        whole = dataclasses.replace(
            reports[len(self.before)],
            unfit_reason=" ".join(problems) or None,
            baseline=baseline,
            counters=reports[-1].counters,
        )
        return Outcome(whole, done)

    def _run_step(self, index: int, job: base.Job) -> base.Report:
        count, progress = len(self.steps), job.report_progress
        job = dataclasses.replace(
            job, report_progress=lambda fraction: progress((index + fraction) / count)
        )
        # Only the cleaner has a checkpoint, and only if it goes first: a step that
        # wiped its markers would make an erase that never began look finished.
        if index or self.before:
            job = dataclasses.replace(
                job, checkpoint={}, save_checkpoint=lambda _: None
            )
        report = self.steps[index].cleaner.clean(job)
        if writer_lock.has_writer(job.lock_path):
            raise base.CleanFailed("the cleaner left a process that may write")
        return report


def _describe(step: Step, report: base.Report, seconds: float) -> dict[str, Any]:
    return {
        "name": step.name,
        "method": report.method,
        "level": report.level,
        "verification": report.verification,
        "duration_seconds": round(seconds, 3),
        "unfit_reason": report.unfit_reason,
        "output": report.output,
    }
