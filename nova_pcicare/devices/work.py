"""The slow work on one device, and the recording of how it went."""

import contextlib
import dataclasses
import threading
import time

from oslo_log import log as logging

from nova_pcicare import errors, text
from nova_pcicare.cleaners import base, writer_lock
from nova_pcicare.cleaners.roster import Roster
from nova_pcicare.devices import certificate, identity
from nova_pcicare.devices.decision import Become
from nova_pcicare.devices.ledger import Ledger, LedgerError
from nova_pcicare.devices.observer import Observer
from nova_pcicare.devices.policy import Policy
from nova_pcicare.devices.record import Look, Record
from nova_pcicare.devices.states import State

LOG = logging.getLogger(__name__)

PROGRESS_INTERVAL = 2


@dataclasses.dataclass
class Work:
    """One clean or one inspection. Each returns whether to wait before another."""

    ledger: Ledger
    roster: Roster
    policy: Policy
    observer: Observer
    device: base.Device
    record: Record
    stopping: threading.Event = dataclasses.field(default_factory=threading.Event)
    _progress_saved: float = 0

    def clean(self) -> bool:
        assert self.record.cleaner is not None
        job = base.Job(
            device=self.device,
            lock_path=self.policy.lock_path(self.device.address),
            serial=self.record.serial,
            baseline=self.record.baseline,
            checkpoint=self.record.checkpoint or {},
            save_checkpoint=lambda saved: self._amend(checkpoint=dict(saved)),
            report_progress=self._report_progress,
            stopping=self.stopping,
        )
        self.observer.clean_started(self.record)
        started = time.monotonic()
        try:
            report = self.roster.cleaners[self.record.cleaner].clean(job)
            if writer_lock.has_writer(job.lock_path):
                raise base.CleanFailed("the cleaner left a process that may write")
        except Exception as error:
            reason = self._describe(error)
            failed = self._record_failure(error, reason)
            self.observer.clean_failed(failed or self.record, reason)
            return not isinstance(error, base.Interrupted)
        proof = certificate.issue(
            self.policy.host,
            self.device,
            self.record,
            report,
            time.monotonic() - started,
        )
        with self.ledger.writing() as book:
            record = book.get(self.device.address)
            if not self._still_ours(record):
                return False
            assert record is not None
            step = _cleaned(record, report)
            book.put(step.record, step.note)
            book.certify(step.record, proof)
        self.observer.clean_ended(step.record, proof)
        return False

    def inspect(self) -> bool:
        try:
            found = self.roster.inspect(self.device)
        except Exception as error:
            reason = f"it cannot be inspected: {self._describe(error)}"
            self._record_failure(error, reason)
            return True
        with self.ledger.writing() as book:
            address = self.device.address
            if found.serial and identity.follow(book, {address: found.serial}):
                # Another drive: the register takes it from here, as a stranger
                # or as one that was out of our sight.
                if known := book.get(address):
                    book.put(known.changed(present=False))
                return False
            record = book.get(address)
            if record and record.look and record.look is self.record.look:
                step = _inspected(record, found)
                book.put(step.record, step.note)
        return False

    def _still_ours(self, record: Record | None) -> bool:
        """A result counts only for the record that the work began with."""
        return record is not None and (record.state, record.since) == (
            self.record.state,
            self.record.since,
        )

    def _record_failure(self, error: Exception, reason: str) -> Record | None:
        with self.ledger.writing() as book:
            record = book.get(self.device.address)
            if record is None or not self._still_ours(record):
                return None
            step = self._failed(record, error, reason)
            book.put(step.record, step.note)
        return step.record

    def _failed(self, record: Record, error: Exception, reason: str) -> Become:
        resting = State.DIRTY if record.state is State.CLEANING else record.state
        if record.state is State.HELD:
            return Become(record.changed(look=None, failure=reason), reason)
        if isinstance(error, base.Interrupted):
            return Become(record.moved(resting), f"its clean was stopped: {reason}")
        if isinstance(error, base.DeviceBusy | LedgerError):
            return Become(record.moved(resting, failure=reason), f"it waits: {reason}")
        attempts, limit = record.attempts + 1, self.policy.max_clean_attempts
        if attempts >= limit or isinstance(error, base.DeviceUnfit):
            return Become(
                record.moved(State.QUARANTINED, attempts=attempts, failure=reason),
                f"{reason}. It stays reserved until 'nova-pcicare device release'.",
            )
        return Become(
            record.moved(resting, attempts=attempts, failure=reason),
            f"attempt {attempts} of {limit} failed, and another follows: {reason}",
        )

    def _describe(self, error: Exception) -> str:
        if isinstance(error, errors.PciCareError):
            return text.one_line(error)
        LOG.error("The cleaner of %s crashed.", self.device.address, exc_info=error)
        return text.one_line(f"the cleaner crashed: {error!r}")

    def _amend(self, **fields: object) -> None:
        with self.ledger.writing() as book:
            record = book.get(self.device.address)
            if record is None or not self._still_ours(record):
                raise base.Interrupted("its record changed under the cleaner")
            book.put(record.changed(**fields))

    def _report_progress(self, fraction: float) -> None:
        if time.monotonic() - self._progress_saved >= PROGRESS_INTERVAL:
            self._progress_saved = time.monotonic()
            with contextlib.suppress(errors.PciCareError):
                self._amend(progress=min(max(fraction, 0), 1))


def _cleaned(record: Record, report: base.Report) -> Become:
    record = record.changed(
        serial=report.serial or record.serial,
        traits=tuple(sorted(report.traits)) or record.traits,
    )
    done = f"cleaned by {report.method} (level {report.level})"
    if report.unfit_reason:
        reason = text.one_line(report.unfit_reason)
        unfit = record.moved(State.QUARANTINED, failure=reason, checkpoint=None)
        return Become(unfit, f"{done}, but not fit for use: {reason}")
    return Become(record.cleaned(), done)


def _inspected(record: Record, found: base.Inspection) -> Become:
    learn = record.relearning or (record.pristine and not found.signature)
    seen = record.changed(
        look=None,
        attempts=0,
        failure=None,
        waiting_for=None,
        traits=tuple(sorted(found.traits)) or record.traits,
        baseline=dict(found.layout) if learn and found.layout else record.baseline,
    )
    if record.look is Look.FIRST and found.signature:
        why = text.one_line(f"it is unknown, and carries {found.signature}")
        return Become(seen.moved(seen.state, hold=why, pristine=False), why)
    learnt = learn and found.layout
    return Become(seen, "its layout is now its baseline" if learnt else "inspected")
