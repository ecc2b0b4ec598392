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
from nova_pcicare.devices.ledger import certificate
from nova_pcicare.devices.ledger.database import Ledger, LedgerError
from nova_pcicare.devices.ledger.tables import Tables
from nova_pcicare.devices.nicety import Nicety
from nova_pcicare.devices.observer import Observer
from nova_pcicare.devices.reconciler.identifier import Identifier
from nova_pcicare.devices.reconciler.shield import Shield
from nova_pcicare.devices.rules import lifecycle, outcomes, qualification, size
from nova_pcicare.devices.rules.decision import Action
from nova_pcicare.devices.rules.drive import Attempt, Become, Drive, Inspect, Stage
from nova_pcicare.devices.rules.identity import Match, Reading
from nova_pcicare.devices.rules.settings import Settings
from nova_pcicare.devices.rules.states import State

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
    drive: Drive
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
            Action.SEAL: self._seal,
            Action.REHEARSE: self._rehearse,
            Action.QUALIFY: self._qualify,
        }[self.action]
        with self.shield.working(self.device):
            return work()

    def _clean(self) -> bool:
        chain = self.cleaners.chain_for(self.device)
        assert chain is not None
        started = time.monotonic()
        try:
            self._require_same_drive()
            self._require_free()
            before = None if self.drive.seal.proven else self._counters_if_any()
            outcome = chain.run(self._job(), self._between_steps)
            duration = time.monotonic() - started
            after = outcome.report.counters or self._counters_if_any()
            reading = self._require_same_drive(replugging_allowed=True)
        except Exception as error:
            reason = self._describe(error)
            self._record_failure(error, reason)
            self.observer.clean_failed()
            return not isinstance(error, base.Interrupted)
        report = self._with_size_checked(outcome.report)
        report = dataclasses.replace(report, counters=after)
        kind = self.cleaners.policy_for(self.device).kind.name
        outcome = dataclasses.replace(outcome, report=report)
        proof = certificate.issue(
            self.settings, self.device, kind, self.drive, outcome, duration
        )
        identifiable = self.cleaners.identifies(self.device)
        with self.ledger.writing() as tables:
            if not (drive := self._current(tables)):
                return False
            if before:
                drive = dataclasses.replace(drive, seal=drive.seal.renewed(before))
            step = outcomes.cleaned(drive, report, reading.insertion, not identifiable)
            tables.certify(step.drive, step.note, proof)
        self.observer.clean_ended(duration)
        return False

    def _counters_if_any(self) -> base.WriteCounters | None:
        """A drive that goes without a seal is only read and erased more often."""
        with Nicety(f"read the write counters of {self.device.address}"):
            return self.cleaners.write_counters(self.device)
        return None

    def _seal(self) -> bool:
        # Only a drive that is on its way to a tenant or an erase must be read.
        needed = self.drive.exposed and self.drive.state in (State.CLEAN, State.DIRTY)
        try:
            self._require_same_drive()
            with self.identifier.turn(self.device.address):
                # A claim that comes after this check starts its guest after our turn.
                with self.ledger.reading() as tables:
                    if not self._current(tables):
                        return False
                counters = self.cleaners.write_counters(self.device)
            self._require_same_drive()
        except Exception as error:
            if needed or isinstance(error, base.Interrupted):
                return self._cannot_inspect(error)
            reason, counters = self._describe(error), None
            LOG.info("The seal of %s cannot be read: %s", self.device.address, reason)
        self._conclude(
            lambda drive: (
                outcomes.sealed(drive, counters)
                if drive.gap == self.drive.gap
                else None
            )
        )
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
            if self.drive.server_uuid or tables.certificates(self.drive, 1):
                return None
            in_slot = tables.certificates_at(self.device.address, _RECENT_CLEANS)
            on_host = [
                proof
                for drive in tables.in_slots().values()
                for proof in tables.certificates(drive, 1)
            ]
        odd = size.unlike_others(found, self.device.resource_class, in_slot, on_host)
        cure = "replace" if self.drive.slot.other_claim else "release"
        return odd and f"{odd} To accept it, run 'nova-pcicare device {cure}'."

    def _qualify(self) -> bool:
        asked = self.drive.qualification
        assert asked is not None
        request = Request(asked.id, list(asked.methods), asked.recreate)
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
            self._conclude(after)
            return isinstance(error, (base.DeviceBusy, base.HostFault))
        works = [trial["name"] for trial in report["trials"] if trial["works"]]
        self._conclude(
            lambda drive: Become(
                lifecycle.with_failure(
                    qualification.at(drive, Stage.DONE, dict(report)), None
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
        blank = self._searches_all() and self.cleaners.scans(self.device) and not data

        def outcome(drive: Drive) -> Become | None:
            if (drive.inspect, drive.gap) != (self.drive.inspect, self.drive.gap):
                return None
            return outcomes.inspected(
                outcomes.found_blank(drive) if blank else drive, found, data
            )

        self._conclude(outcome)
        return False

    def _searches_all(self) -> bool:
        unread = self.drive.inspect is Inspect.FIRST
        return unread and self.settings.hold_unknown == "any-data"

    def _identify(self) -> bool:
        """Probe the slot. The next pass records what was found."""
        try:
            self.identifier.establish(self.device, if_idle=True)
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
        assert self.drive.slot.cleaner is not None
        plan: base.Plan | base.DeviceUnfit | None = None
        try:
            _, data = self._examine()
            self.cleaners.require_unused(self.device)
            if not data:
                plan = self.cleaners.by_name[self.drive.slot.cleaner].plan(self.device)
        except base.DeviceUnfit as error:
            data, plan = None, error
        except Exception as error:
            return self._cannot_inspect(error)
        forecast = outcomes.forecast(self.drive, data, plan)
        self._conclude(
            lambda drive: Become(
                dataclasses.replace(
                    lifecycle.with_failure(drive, None),
                    obstacle=dataclasses.replace(drive.obstacle, forecast=forecast),
                ),
                f"we would {forecast}",
            )
        )
        return False

    def _examine(self) -> tuple[base.Inspection, str | None]:
        """Inspect the drive, and name any data on it that must be kept."""
        self._require_same_drive()
        found, data = self.cleaners.inspect(self.device), None
        rule = self.settings.hold_unknown
        if self.drive.inspect is Inspect.FIRST and rule != "never":
            data = found.signature
            left_by_us = found.fingerprint == self.drive.seal.fingerprint is not None
            if not (data or left_by_us) and rule == "any-data":
                data = self.cleaners.find_data(self._job())
        self._require_same_drive()
        return found, data

    def _require_same_drive(self, replugging_allowed: bool = False) -> Reading:
        drive = self.drive
        # A drive whose serial number we lack may be one that we know elsewhere.
        expected = drive if drive.serial is not None else None
        reading = self.identifier.establish(self.device, expected)
        same = reading.match(drive) is Match.SAME
        recorded = reading.serial in (None, drive.serial) and (
            replugging_allowed or reading.insertion == drive.sighting.insertion
        )
        if not (same and recorded):
            raise base.Interrupted("the drive in its slot must be identified again")
        return reading

    def _require_permission(self) -> None:
        """A pause or a hold may have come since the decision."""
        with self.ledger.reading() as tables:
            drive, paused = self._current(tables), tables.paused
        held = drive and drive.hold and self.action is not Action.QUALIFY
        if paused or held or drive is None:
            raise base.Interrupted("it was paused or held before it began")

    def _job(self) -> base.Job:
        return base.Job(
            device=self.device,
            lock_path=self.settings.lock_path(self.device.address),
            serial=self.drive.serial,
            baseline=copy.deepcopy(self.drive.baseline),
            checkpoint=copy.deepcopy(self.drive.attempt.checkpoint or {}),
            save_checkpoint=self._save_checkpoint,
            report_progress=self._report_progress,
            stopping=self.stopping,
        )

    def _current(self, tables: Tables) -> Drive | None:
        """A result counts only for the drive that the work began with."""
        drive = tables.get(self.device.address)
        if self.action is Action.QUALIFY:
            same = drive and qualification.is_same(self.drive, drive)
            return drive if same else None
        return drive if drive and _STAGE(drive) == _STAGE(self.drive) else None

    def _conclude(self, rule: Callable[[Drive], Become | None]) -> None:
        with self.ledger.writing() as tables:
            drive = self._current(tables)
            step = rule(drive) if drive else None
            if step:
                tables.put(step.drive, step.note)

    def _cannot_inspect(self, error: Exception) -> bool:
        if isinstance(error, base.Interrupted):
            return False
        self._record_failure(error, f"it cannot be inspected: {self._describe(error)}")
        return True

    def _record_failure(self, error: Exception, reason: str) -> None:
        if isinstance(error, LedgerError):
            error = base.HostFault("state_dir", reason)
        self.host_at_fault = isinstance(error, base.HostFault)
        self._conclude(
            lambda drive: outcomes.failed(drive, error, reason, self.settings)
        )

    def _describe(self, error: Exception) -> str:
        if isinstance(error, errors.PciCareError):
            return text.one_line(error)
        LOG.error("The cleaner of %s crashed.", self.device.address, exc_info=error)
        return text.one_line(f"the cleaner crashed: {error!r}")

    def _save_checkpoint(self, saved: base.Json) -> None:
        checkpoint = copy.deepcopy(dict(saved))
        self._amend(lambda now: dataclasses.replace(now, checkpoint=checkpoint))

    def _report_progress(self, fraction: float) -> None:
        if time.monotonic() - self._progress_saved >= PROGRESS_INTERVAL:
            self._progress_saved, done = time.monotonic(), min(max(fraction, 0), 1)
            with contextlib.suppress(errors.PciCareError):
                self._amend(lambda now: dataclasses.replace(now, progress=done))

    def _amend(self, change: Callable[[Attempt], Attempt]) -> None:
        with self.ledger.writing() as tables:
            if not (drive := self._current(tables)):
                raise base.Interrupted("its ledger entry changed during the clean")
            tables.put(dataclasses.replace(drive, attempt=change(drive.attempt)))
