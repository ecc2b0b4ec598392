"""The slow work on one device, and the recording of how it went."""

from collections.abc import Callable
import contextlib
import copy
import dataclasses
import threading
import time

from oslo_log import log as logging

from nova_pcicare import errors, text
from nova_pcicare.cleaners import base, writer_lock
from nova_pcicare.cleaners.roster import Roster
from nova_pcicare.devices import certificate, outcomes
from nova_pcicare.devices.decision import Become
from nova_pcicare.devices.identifier import Identifier, Match
from nova_pcicare.devices.ledger import Ledger
from nova_pcicare.devices.observer import Observer
from nova_pcicare.devices.policy import HoldUnknown, Policy
from nova_pcicare.devices.record import Look, Record

LOG = logging.getLogger(__name__)

PROGRESS_INTERVAL = 2


@dataclasses.dataclass
class Work:
    """One clean, inspection or dry run. Each returns whether to wait before another."""

    ledger: Ledger
    roster: Roster
    identifier: Identifier
    policy: Policy
    observer: Observer
    device: base.Device
    record: Record
    stopping: threading.Event = dataclasses.field(default_factory=threading.Event)
    ended: threading.Event = dataclasses.field(default_factory=threading.Event)
    host_at_fault: bool = False
    _progress_saved: float = 0

    def clean(self) -> bool:
        assert self.record.cleaner is not None
        job = self._job()
        self.observer.clean_started(self.record)
        started = time.monotonic()
        try:
            self._require_same_drive()
            self.roster.require_unused(self.device)
            self._require_permission()
            report = self.roster.cleaners[self.record.cleaner].clean(job)
            if writer_lock.has_writer(job.lock_path):
                raise base.CleanFailed("the cleaner left a process that may write")
            self._require_same_drive(replugging_allowed=True)
        except Exception as error:
            reason = self._describe(error)
            failed = self._record_failure(error, reason)
            self.observer.clean_failed(failed or self.record, reason)
            return not isinstance(error, base.Interrupted)
        duration = time.monotonic() - started
        proof = certificate.issue(
            self.policy.host, self.device, self.record, report, duration
        )
        identifiable = self.roster.identifies(self.device)
        with self.ledger.writing() as book:
            record = book.get(self.device.address)
            if not self._still_ours(record):
                return False
            assert record is not None
            step = outcomes.cleaned(record, report, learn_serial=not identifiable)
            book.put(step.record, step.note)
            book.certify(step.record, proof)
        self.observer.clean_ended(step.record, proof)
        return False

    def inspect(self) -> bool:
        try:
            found, data = self._examine()
        except Exception as error:
            return self._cannot_inspect(error)
        self._conclude(
            lambda record: (
                outcomes.inspected(record, found, data)
                if record.look is self.record.look
                else None
            )
        )
        return False

    def identify(self) -> bool:
        """Probe the slot. The next pass records what was found."""
        try:
            self.identifier.establish(self.device)
        except errors.PciCareError as error:
            reason = self._describe(error)
            LOG.warning(
                "Device %s cannot be identified: %s", self.device.address, reason
            )
            return True
        return False

    def rehearse(self) -> bool:
        """Say what would be done. What is found is not kept for the real run."""
        assert self.record.cleaner is not None
        plan: base.Plan | base.DeviceUnfit | None = None
        try:
            _, data = self._examine()
            self.roster.require_unused(self.device)
            if not data:
                plan = self.roster.cleaners[self.record.cleaner].plan(self.device)
        except base.DeviceUnfit as error:
            data, plan = None, error
        except Exception as error:
            return self._cannot_inspect(error)
        forecast = outcomes.forecast(self.record, data, plan)
        self._conclude(
            lambda record: Become(
                record.changed(forecast=forecast, failure=None, host_fault=None),
                f"we would {forecast}",
            )
        )
        return False

    def _examine(self) -> tuple[base.Inspection, str | None]:
        """Inspect the drive, and name any data on it that must be kept."""
        self._require_same_drive()
        found, data = self.roster.inspect(self.device), None
        rule = self.policy.hold_unknown
        if self.record.look is Look.FIRST and rule is not HoldUnknown.NEVER:
            data = found.signature
            left_by_us = found.fingerprint == self.record.fingerprint is not None
            if not (data or left_by_us) and rule is HoldUnknown.ANY_DATA:
                data = self.roster.find_data(self._job())
        self._require_same_drive()
        return found, data

    def _require_same_drive(self, replugging_allowed: bool = False) -> None:
        record = self.record
        # A drive whose serial number we lack may be one that we know elsewhere.
        expected = record if record.serial is not None else None
        reading = self.identifier.establish(self.device, expected)
        same = reading.match(record) is Match.SAME
        recorded = reading.serial in (None, record.serial) and (
            replugging_allowed or reading.insertion == record.insertion
        )
        if not (same and recorded):
            raise base.Interrupted("the drive in its slot must be identified again")

    def _require_permission(self) -> None:
        """A pause or a hold may have come since the decision."""
        with self.ledger.reading() as book:
            record, paused = book.get(self.device.address), book.paused
        if paused or record is None or record.hold or not self._still_ours(record):
            raise base.Interrupted("it was paused or held before it began")

    def _job(self) -> base.Job:
        return base.Job(
            device=self.device,
            lock_path=self.policy.lock_path(self.device.address),
            serial=self.record.serial,
            baseline=copy.deepcopy(self.record.baseline),
            checkpoint=copy.deepcopy(self.record.checkpoint or {}),
            save_checkpoint=lambda saved: self._amend(checkpoint=dict(saved)),
            report_progress=self._report_progress,
            stopping=self.stopping,
        )

    def _still_ours(self, record: Record | None) -> bool:
        """A result counts only for the record that the work began with."""
        began = self.record
        return record is not None and (record.drive_id, record.state, record.since) == (
            began.drive_id,
            began.state,
            began.since,
        )

    def _conclude(self, rule: Callable[[Record], Become | None]) -> Record | None:
        with self.ledger.writing() as book:
            record = book.get(self.device.address)
            step = rule(record) if record and self._still_ours(record) else None
            if step:
                book.put(step.record, step.note)
        return step.record if step else None

    def _cannot_inspect(self, error: Exception) -> bool:
        if isinstance(error, base.Interrupted):
            return False
        self._record_failure(error, f"it cannot be inspected: {self._describe(error)}")
        return True

    def _record_failure(self, error: Exception, reason: str) -> Record | None:
        self.host_at_fault = outcomes.host_fault(error) is not None
        return self._conclude(
            lambda record: outcomes.failed(record, error, reason, self.policy)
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
