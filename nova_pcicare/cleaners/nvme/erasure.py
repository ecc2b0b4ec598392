"""One attempt on an open drive: check, mark, erase, prove, restore."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
import contextlib
import dataclasses

from nova_pcicare.cleaners import base
from nova_pcicare.cleaners.nvme import (
    allocation,
    attachments,
    baseline,
    erase,
    health,
    lasting_state,
    layout,
    methods,
    preparation,
    refusals,
    sanitize,
    settings,
    verification,
)
from nova_pcicare.cleaners.nvme.drive import Drive
from nova_pcicare.cleaners.nvme.findings import Findings
from nova_pcicare.hardware.nvme import pages, port


class Erasure:
    def __init__(self, drive: Drive, job: base.Job, options: settings.Settings) -> None:
        self._drive = drive
        self._job = job
        self._options = options
        self._controller = drive.controller()
        refusals.require_same_drive(self._controller.serial, job.serial)
        self._baseline = baseline.Baseline.parse(job.baseline)
        self._erase_share = 0.5 if options.full_read_back else 1.0
        self._findings = Findings()
        self._notes = self._findings.notes
        self._state = lasting_state.Restoration(
            drive, self._baseline.state, options, self._findings
        )

    def run(self) -> base.Report:
        drive, options = self._drive, self._options
        refusals.require_blocks(drive, zoned_too=True)
        attachments.require_own_subsystem(drive, self._baseline, options.ports_unused)
        drive.do.claim()
        self._state.unlock()
        self._returned = health.on_return(drive, self._job)
        warnings = health.faults(drive.warnings())
        log = self._await_sanitize()
        self._restore_firmware()
        self._use(options.method_for(drive))
        markers = self._pick_up_sanitize(log) or self._erase_somehow(warnings)
        self._notes += filter(None, [self._method.caveat])
        verification = self._verify(markers)
        self._save()
        self._restore(markers.namespaces)
        refusals.require_same_drive(drive.controller().serial, self._controller.serial)
        counters = self._judge_health(warnings)
        capacity, fingerprint = drive.capacity_bytes(), self._fingerprint_of_noise()
        restored = dataclasses.replace(self._baseline, state=self._state.lock())
        written = health.write_counters(drive)
        if options.clear_memory:
            self._notes += [f"Zeroed the {name}." for name in drive.do.clear_memory()]
        else:
            self._notes.append("Controller memory was not cleared, as configured.")
        return base.Report(
            method=self._method.name,
            # Firmware that the operator did not choose can fake any erase.
            level=self._level if self._genuine else "unknown",
            verification=verification,
            serial=self._controller.serial,
            model=self._controller.model,
            firmware=self._controller.firmware,
            capacity_bytes=capacity,
            traits=methods.traits(self._controller),
            output="\n".join(self._notes),
            unfit_reason=" ".join(self._findings.problems) or None,
            fingerprint=fingerprint,
            baseline=restored.stored(),
            health=counters,
            counters=written,
            doubtful=not self._genuine,
        )

    def _restore_firmware(self) -> None:
        self._genuine = self._state.restore_firmware()
        self._controller = self._drive.controller()

    def _use(self, method: methods.Method) -> None:
        self._method, self._level = method, method.level

    def _save(self, **fields: object) -> None:
        returned = {health.CHECKPOINT_KEY: dataclasses.asdict(self._returned)}
        self._job.save_checkpoint({**returned, **fields})

    def _judge_health(self, earlier_warnings: list[str]) -> base.Json:
        before, now = self._baseline.health, health.read(self._drive)
        warnings = self._drive.warnings()
        if faults := sorted({*earlier_warnings, *health.faults(warnings)}):
            self._findings.problems.append(health.critical(faults))
        if pages.TEMPERATURE_WARNING in warnings:
            self._notes.append("Its temperature was out of range after the erase.")
        self._findings.problems += health.problems(
            before or self._returned, now, self._options
        )
        self._baseline = dataclasses.replace(self._baseline, health=now)
        return health.summary(before, self._returned, now)

    def _fingerprint_of_noise(self) -> str | None:
        """After a crypto erase, blocks may read as noise rather than as blank."""
        drive = self._drive
        # Without one, the drive is only held more readily.
        with contextlib.suppress(base.CleanFailed):
            for namespace in drive.attached():
                if drive.do.find_data(namespace.nsid, 0, 1, None) == 0:
                    return drive.fingerprint()
        return None

    def _await_sanitize(self) -> pages.SanitizeLog | None:
        """Let any sanitize end, and return its log unless it failed."""
        drive = self._drive
        if not self._controller.can_sanitize:
            return None
        log = sanitize.wait(drive, self._erase_progress)
        failed = log.state is pages.SanitizeState.FAILED
        if failed:
            self._save()
            action = self._options.method_for(drive).sanitize_action
            sanitize.leave_failure_mode(drive, action)
        self._state.unlock()  # A drive refuses that during a sanitize.
        return None if failed else log

    def _pick_up_sanitize(
        self, log: pages.SanitizeLog | None
    ) -> verification.Markers | None:
        """Return the markers of an earlier attempt's sanitize, if it worked."""
        saved = dict(self._job.checkpoint)
        token = saved.pop("token", None)
        saved.pop(health.CHECKPOINT_KEY, None)
        saved.setdefault("firmware", self._controller.firmware)
        if not log or not token:
            return None
        namespaces = self._drive.attached()
        if saved != self._circumstances(namespaces):
            return None
        markers = verification.Markers(self._drive, namespaces, bytes.fromhex(token))
        if markers.any_survives():
            return None  # We stopped before the drive got the command.
        self._notes.append("Picked up a sanitize that an earlier attempt started.")
        self._weigh(log)
        return markers

    def _circumstances(self, namespaces: Sequence[pages.Namespace]) -> base.Json:
        """Return what must be unchanged for saved markers to prove anything."""
        return {
            "serial": self._controller.serial,
            "firmware": self._controller.firmware,
            "method": self._method.name,
            "layout": baseline.describe(namespaces),
        }

    def _erase_somehow(self, warnings: list[str]) -> verification.Markers:
        """A drive refuses a sanitize while a firmware activation waits for a reset."""
        with _unless_awaiting_reset():
            return self._mark_and_erase(warnings)
        self._save()
        # A reset would start firmware that the operator did not choose.
        if self._genuine:
            self._drive.restart()
            self._restore_firmware()
            self._use(self._options.method_for(self._drive))
            with _unless_awaiting_reset():
                return self._mark_and_erase(warnings)
            self._save()
        why = "A firmware activation waits for a reset, so the drive refuses a sanitize"
        try:
            self._use(self._options.without_sanitize().method_for(self._drive))
        except base.DeviceUnfit as error:
            raise base.DeviceBusy(
                f"{why}, and no other method is allowed. Power-cycle the host."
            ) from error
        self._notes.append(f"{why}.")
        return self._mark_and_erase(warnings)

    def _mark_and_erase(self, warnings: list[str]) -> verification.Markers:
        drive = self._drive
        namespaces = preparation.prepare(
            drive, self._baseline, self._method, self._findings
        )
        markers = verification.Markers(drive, namespaces)
        if not namespaces:
            raise self._erase_without_proof(markers, str(layout.no_namespace()))
        try:
            markers.plant()
        except base.CleanFailed as error:
            if not warnings:
                raise
            why = f"{health.critical(warnings)} {error}"
            raise self._erase_without_proof(markers, why) from error
        if self._method.sanitize_action:
            self._save(token=markers.token.hex(), **self._circumstances(namespaces))
        self._erase(markers)
        return markers

    def _erase_without_proof(
        self, markers: verification.Markers, why: str
    ) -> base.DeviceUnfit:
        """A drive that may leave the host should take no data along."""
        try:
            self._erase(markers)
            outcome = f"It reported success for {self._method.name}, without proof."
        except base.CleanFailed as error:
            if self._method.sanitize_action and _awaits_reset(error):
                raise
            outcome = f"It could not be erased. {error}"
        return base.DeviceUnfit(f"{why} {outcome}")

    def _erase(self, markers: verification.Markers) -> None:
        log = erase.run(self._drive, self._method, markers, self._erase_progress)
        if log:
            self._weigh(log)

    def _weigh(self, log: pages.SanitizeLog) -> None:
        """Markers show that blocks are gone. Only the log vouches for the rest."""
        if sanitize.confirms(log, self._method.sanitize_action):
            return
        doubt = "The drive's log does not confirm the sanitize"
        if self._options.floor == "purge":
            self._save()
            raise base.DeviceUnfit(
                f"{doubt}, so it is no proven purge. Update its firmware, or take "
                f"{self._method.name} out of [pcicare] nvme_methods."
            )
        self._level = "clear"
        self._notes.append(f"{doubt}, so it counts as a clear and not as a purge.")

    def _verify(self, markers: verification.Markers) -> str:
        try:
            return markers.verify(
                self._method.is_by_host,
                self._options.full_read_back,
                lambda fraction: self._job.report_progress(0.5 + fraction / 2),
            )
        except base.DeviceUnfit:
            self._save()
            raise

    def _restore(self, erased: Sequence[pages.Namespace]) -> None:
        drive = self._drive
        self._restore_layout(erased)
        self._state.restore_the_rest()
        preparation.check_reservations(drive, self._findings)
        attachments.restore(drive, self._baseline)
        count = len(self._baseline.namespaces or ())
        self._baseline = dataclasses.replace(
            self._baseline,
            attachments=self._baseline.attachments or [[] for _ in range(count)],
            # No clean gets this far on a baseline that is not.
            ordinary=True,
            offers=baseline.Offers.of(drive.controller(), drive.namespaces()),
        )

    def _restore_layout(self, erased: Sequence[pages.Namespace]) -> None:
        drive, recorded = self._drive, self._baseline.namespaces
        covered = sum(one.size_bytes for one in erased)
        covered += allocation.unallocated_bytes(drive)
        restored = layout.reshape(drive, recorded)
        if self._method.is_by_host and self._may_show_more(erased, covered):
            markers = verification.Markers(drive, layout.expose(drive, restored))
            markers.plant()
            self._erase(markers)
            self._verify(markers)
            restored = layout.reshape(drive, restored)
            self._notes.append("Erased again in the restored layout.")
        if recorded is None:
            self._notes.append(
                "No layout was recorded, so the drive got the default one."
            )
        self._notes += [
            f"Namespace {wanted.remade[0]} has {wanted.remade[1]} blocks, since the "
            f"drive would not create the recorded {wanted.blocks}."
            for wanted in restored
            if wanted.remade and wanted.is_short
        ]
        self._baseline = dataclasses.replace(self._baseline, namespaces=restored)

    def _may_show_more(self, erased: Sequence[pages.Namespace], covered: int) -> bool:
        """A tenant's format or odd sizes can keep media out of every block's reach."""
        before = [(one.format, one.blocks) for one in erased]
        after = [(one.format, one.blocks) for one in self._drive.namespaces()]
        formats = {one for one, _ in before + after}
        hidden = covered < self._drive.capacity_bytes()
        return before != after and (len(formats) > 1 or hidden)

    def _erase_progress(self, fraction: float) -> None:
        self._job.report_progress(fraction * self._erase_share)


def _awaits_reset(error: Exception) -> bool:
    return isinstance(error, port.CommandFailed) and error.status in port.AWAITS_RESET


@contextlib.contextmanager
def _unless_awaiting_reset() -> Iterator[None]:
    try:
        yield
    except port.CommandFailed as error:
        if not _awaits_reset(error):
            raise
