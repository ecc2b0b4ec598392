"""The slow work on one device, and the recording of how it went."""

from __future__ import annotations

from collections.abc import Callable
import contextlib
import copy
import dataclasses
import functools
import operator
import threading
import time

from oslo_log import log as logging

from nova_pcicare import errors, text
from nova_pcicare.cleaners import base
from nova_pcicare.cleaners.nvme.qualification import Request
from nova_pcicare.cleaners.registry import Registry
from nova_pcicare.devices.ledger.database import Ledger, LedgerError
from nova_pcicare.devices.ledger.tables import Tables
from nova_pcicare.devices.observer import Observer
from nova_pcicare.devices.reconciler.identifier import Identifier
from nova_pcicare.devices.reconciler.shield import Shield
from nova_pcicare.devices.rules import certificate, outcomes, qualification, size
from nova_pcicare.devices.rules.decision import Action, Become
from nova_pcicare.devices.rules.identity import Match
from nova_pcicare.devices.rules.record import Inspect, Record
from nova_pcicare.devices.rules.settings import Settings

LOG = logging.getLogger(__name__)

PROGRESS_INTERVAL = 2
_RECENT_CLEANS = 20
_STAGE = operator.attrgetter("drive_id", "state", "since")


@dataclasses.dataclass
class Task:
    """One clean, inspection or dry run."""

    ledger: Ledger
    cleaners: Registry
    identifier: Identifier
    shield: Shield
    settings: Settings
    observer: Observer
    action: Action
    device: base.Device
    record: Record
    stopping: threading.Event = dataclasses.field(default_factory=threading.Event)
    ended: threading.Event = dataclasses.field(default_factory=threading.Event)
    host_at_fault: bool = False
    _progress_saved: float = 0

    def run(self) -> bool:
        """Return whether to wait before another try."""
        work = {
            Action.ERASE: self._clean,
            Action.INSPECT: self._inspect,
            Action.IDENTIFY: self._identify,
            Action.REHEARSE: self._rehearse,
            Action.QUALIFY: self._qualify,
        }[self.action]
        with self.shield.working(self.device):
            return work()

    def _clean(self) -> bool:
        chain = self.cleaners.chain_for(self.device)
        assert chain is not None
        self.observer.clean_started(self.record)
        started = time.monotonic()
        try:
            self._require_same_drive()
            self._require_free()
            outcome = chain.run(self._job(), self._between_steps)
            self._require_same_drive(replugging_allowed=True)
        except Exception as error:
            reason = self._describe(error)
            failed = self._record_failure(error, reason)
            self.observer.clean_failed(failed or self.record, reason)
            return not isinstance(error, base.Interrupted)
        duration = time.monotonic() - started
        report = self._with_size_checked(outcome.report)
        kind = self.cleaners.policy_for(self.device).kind.name
        outcome = dataclasses.replace(outcome, report=report)
        proof = certificate.issue(
            self.settings, self.device, kind, self.record, outcome, duration
        )
        identifiable = self.cleaners.identifies(self.device)
        with self.ledger.writing() as tables:
            if not (record := self._current(tables)):
                return False
            step = outcomes.cleaned(record, report, learn_serial=not identifiable)
            proof = tables.certify(step.record, step.note, proof)
        self.observer.clean_ended(step.record, proof)
        return False

    def _between_steps(self) -> None:
        # A step may have flashed the device, and had the bus scanned again.
        self._require_same_drive(replugging_allowed=True)
        self._require_free()

    def _require_free(self) -> None:
        self.shield.take(self.device)
        self.cleaners.require_unused(self.device)
        self._require_permission()

    def _with_size_checked(self, report: base.Report) -> base.Report:
        found, problem = report.capacity_bytes, None
        expected = self.cleaners.policy_for(self.device).expected_gb
        if found and expected:
            problem = size.unexpected(found, expected)
        elif found:
            problem = self._compare_if_new(found)
        reason = " ".join(filter(None, (report.unfit_reason, problem)))
        return dataclasses.replace(report, unfit_reason=reason or None)

    def _compare_if_new(self, found: int) -> str | None:
        with self.ledger.reading() as tables:
            if self.record.server_uuid or tables.certificates(self.record, 1):
                return None
            in_slot = tables.certificates_at(self.device.address, _RECENT_CLEANS)
            on_host = [
                proof
                for record in tables.records().values()
                for proof in tables.certificates(record, 1)
            ]
        return size.unlike_others(found, self.device.resource_class, in_slot, on_host)

    def _qualify(self) -> bool:
        asked = self.record.qualification or {}
        request = Request(asked["id"], asked["methods"], asked["recreate"])
        try:
            self._require_same_drive()
            self._require_free()
            report = self.cleaners.qualify(self._job(), request)
        except Exception as error:
            reason = self._describe(error)
            if isinstance(error, LedgerError):
                error = base.HostFault("state_dir", reason)
            self.host_at_fault = isinstance(error, base.HostFault)
            after = functools.partial(
                qualification.after_error, error=error, reason=reason
            )
            self._conclude(lambda record: Become(*after(record)))
            return isinstance(error, (base.DeviceBusy, base.HostFault))
        works = [trial["name"] for trial in report["trials"] if trial["works"]]
        self._conclude(
            lambda record: Become(
                qualification.at(record, qualification.DONE, report=report).changed(
                    failure=None
                ),
                f"qualified; these work: {', '.join(works) or 'none'}",
            )
        )
        return False

    def _inspect(self) -> bool:
        try:
            found, data = self._examine()
        except Exception as error:
            return self._cannot_inspect(error)
        self._conclude(
            lambda record: (
                outcomes.inspected(record, found, data)
                if record.inspect is self.record.inspect
                else None
            )
        )
        return False

    def _identify(self) -> bool:
        """Probe the slot. The next pass records what was found."""
        try:
            self.identifier.establish(self.device)
        except errors.PciCareError as error:
            reason = self._describe(error)
            self.host_at_fault = isinstance(error, base.HostFault)
            LOG.warning(
                "Device %s cannot be identified: %s", self.device.address, reason
            )
            return True
        return False

    def _rehearse(self) -> bool:
        """Say what would be done. What is found is not kept for the real run."""
        assert self.record.cleaner is not None
        plan: base.Plan | base.DeviceUnfit | None = None
        try:
            _, data = self._examine()
            self.cleaners.require_unused(self.device)
            if not data:
                plan = self.cleaners.by_name[self.record.cleaner].plan(self.device)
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
        found, data = self.cleaners.inspect(self.device), None
        rule = self.settings.hold_unknown
        if self.record.inspect is Inspect.FIRST and rule != "never":
            data = found.signature
            left_by_us = found.fingerprint == self.record.fingerprint is not None
            if not (data or left_by_us) and rule == "any-data":
                data = self.cleaners.find_data(self._job())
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
        with self.ledger.reading() as tables:
            record, paused = self._current(tables), tables.paused
        held = record and record.hold and self.action is not Action.QUALIFY
        if paused or held or record is None:
            raise base.Interrupted("it was paused or held before it began")

    def _job(self) -> base.Job:
        return base.Job(
            device=self.device,
            lock_path=self.settings.lock_path(self.device.address),
            serial=self.record.serial,
            baseline=copy.deepcopy(self.record.baseline),
            checkpoint=copy.deepcopy(self.record.checkpoint or {}),
            save_checkpoint=lambda saved: self._amend(
                checkpoint=copy.deepcopy(dict(saved))
            ),
            report_progress=self._report_progress,
            stopping=self.stopping,
        )

    def _current(self, tables: Tables) -> Record | None:
        """A result counts only for the record that the work began with."""
        record = tables.get(self.device.address)
        if self.action is Action.QUALIFY:
            same = record and qualification.is_same(self.record, record)
            return record if same else None
        return record if record and _STAGE(record) == _STAGE(self.record) else None

    def _conclude(self, rule: Callable[[Record], Become | None]) -> Record | None:
        with self.ledger.writing() as tables:
            record = self._current(tables)
            step = rule(record) if record else None
            if step:
                tables.put(step.record, step.note)
        return step.record if step else None

    def _cannot_inspect(self, error: Exception) -> bool:
        if isinstance(error, base.Interrupted):
            return False
        self._record_failure(error, f"it cannot be inspected: {self._describe(error)}")
        return True

    def _record_failure(self, error: Exception, reason: str) -> Record | None:
        if isinstance(error, LedgerError):
            error = base.HostFault("state_dir", reason)
        self.host_at_fault = isinstance(error, base.HostFault)
        return self._conclude(
            lambda record: outcomes.failed(record, error, reason, self.settings)
        )

    def _describe(self, error: Exception) -> str:
        if isinstance(error, errors.PciCareError):
            return text.one_line(error)
        LOG.error("The cleaner of %s crashed.", self.device.address, exc_info=error)
        return text.one_line(f"the cleaner crashed: {error!r}")

    def _amend(self, **fields: object) -> None:
        with self.ledger.writing() as tables:
            if not (record := self._current(tables)):
                raise base.Interrupted("its ledger entry changed during the clean")
            tables.put(record.changed(**fields))

    def _report_progress(self, fraction: float) -> None:
        if time.monotonic() - self._progress_saved >= PROGRESS_INTERVAL:
            self._progress_saved = time.monotonic()
            with contextlib.suppress(errors.PciCareError):
                self._amend(progress=min(max(fraction, 0), 1))
