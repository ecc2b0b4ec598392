"""One attempt on an open drive: check, mark, erase, prove, restore."""

from __future__ import annotations

from collections.abc import Sequence
import contextlib

from nova_pcicare.cleaners import base
from nova_pcicare.cleaners.nvme import (
    layout,
    methods,
    refusals,
    sanitize,
    settings,
    verification,
)
from nova_pcicare.cleaners.nvme.drive import Drive
from nova_pcicare.hardware.nvme import pages


class Erasure:
    def __init__(self, drive: Drive, job: base.Job, options: settings.Settings) -> None:
        self._drive = drive
        self._job = job
        self._options = options
        self._controller = drive.controller()
        refusals.require_same_drive(self._controller.serial, job.serial)
        self._method = methods.choose(self._controller, options.methods, options.floor)
        self._level = self._method.level
        self._baseline = None if job.baseline is None else layout.parse(job.baseline)
        self._erase_share = 0.5 if options.full_read_back else 1.0
        self._notes: list[str] = []

    def run(self) -> base.Report:
        drive = self._drive
        refusals.require_own_subsystem(drive)
        drive.do.claim()
        warnings = drive.warnings()
        markers = self._pick_up_sanitize() or self._mark_and_erase(warnings)
        verification = self._verify(markers)
        self._job.save_checkpoint({})
        self._restore(markers.namespaces)
        refusals.require_same_drive(drive.controller().serial, self._controller.serial)
        warnings = sorted({*warnings, *drive.warnings()})
        capacity, fingerprint = drive.capacity_bytes(), self._fingerprint_of_noise()
        if self._options.clear_memory:
            self._notes += [f"Zeroed the {name}." for name in drive.do.clear_memory()]
        else:
            self._notes.append("Controller memory was not cleared, as configured.")
        return base.Report(
            method=self._method.name,
            level=self._level,
            verification=verification,
            serial=self._controller.serial,
            model=self._controller.model,
            firmware=self._controller.firmware,
            capacity_bytes=capacity,
            traits=methods.traits(self._controller),
            output="\n".join(self._notes),
            unfit_reason=_unhealthy(warnings) if warnings else None,
            fingerprint=fingerprint,
        )

    def _fingerprint_of_noise(self) -> str | None:
        """After a crypto erase, blocks may read as noise rather than as blank."""
        drive = self._drive
        # Without one, the drive is only held more readily.
        with contextlib.suppress(base.CleanFailed):
            for namespace in drive.namespaces():
                if (
                    namespace.attached
                    and drive.do.find_data(namespace.nsid, 0, 1, None) == 0
                ):
                    return drive.fingerprint()
        return None

    def _pick_up_sanitize(self) -> verification.Markers | None:
        """Let any sanitize end. Return its markers if it was ours and it worked."""
        if not self._controller.can_sanitize:
            return None
        drive, action = self._drive, self._method.sanitize_action
        log = sanitize.wait(drive, self._erase_progress)
        if log.state is pages.SanitizeState.FAILED:
            self._job.save_checkpoint({})
            sanitize.leave_failure_mode(drive, action)
            return None
        saved = dict(self._job.checkpoint)
        token = saved.pop("token", None)
        namespaces = drive.namespaces()
        if not token or saved != self._circumstances(namespaces):
            return None
        markers = verification.Markers(drive, namespaces, bytes.fromhex(token))
        if markers.any_survives():
            return None  # We stopped before the drive got the command.
        self._notes.append("Picked up a sanitize that an earlier attempt started.")
        self._weigh(log)
        return markers

    def _circumstances(self, namespaces: Sequence[pages.Namespace]) -> base.Json:
        """Return what must be unchanged for saved markers to prove anything."""
        return {
            "serial": self._controller.serial,
            "method": self._method.name,
            "layout": layout.describe(namespaces),
        }

    def _mark_and_erase(self, warnings: list[str]) -> verification.Markers:
        drive = self._drive
        refusals.require_unlocked(drive, warnings)
        namespaces = layout.expose(drive, whole=not self._method.sanitize_action)
        markers = verification.Markers(drive, namespaces)
        try:
            markers.plant()
        except base.CleanFailed as error:
            if not warnings:
                raise
            raise self._erase_without_proof(markers, warnings, error) from error
        if self._method.sanitize_action:
            saved = {"token": markers.token.hex(), **self._circumstances(namespaces)}
            self._job.save_checkpoint(saved)
        self._erase(markers)
        return markers

    def _erase_without_proof(
        self, markers: verification.Markers, warnings: list[str], cause: Exception
    ) -> base.DeviceUnfit:
        """A dying drive will leave the host, so it should take no data along."""
        try:
            self._erase(markers)
            outcome = f"It reported success for {self._method.name}, without proof."
        except base.CleanFailed as error:
            outcome = f"It could not be erased. {error}"
        return base.DeviceUnfit(f"{_unhealthy(warnings)} {cause} {outcome}")

    def _erase(self, markers: verification.Markers) -> None:
        drive, method, namespaces = self._drive, self._method, markers.namespaces
        if method.sanitize_action:
            self._weigh(
                sanitize.run(
                    drive,
                    method.sanitize_action,
                    self._erase_progress,
                    markers.any_survives,
                )
            )
        elif method.format_erase:
            # Each keeps its format for now, so that the markers stay where they are.
            targets = [(namespace.nsid, namespace.format) for namespace in namespaces]
            formats = {namespace.format for namespace in namespaces}
            if self._controller.formats_all_at_once and len(formats) == 1:
                targets = [(pages.BROADCAST, formats.pop())]
            for done, (nsid, current) in enumerate(targets, 1):
                drive.format(nsid, current, method.format_erase)
                self._erase_progress(done / len(targets))
        else:
            for nsid, first, count in drive.slices(namespaces, self._erase_progress):
                drive.do.zero(nsid, first, count, method is methods.WRITE_ZEROES)

    def _weigh(self, log: pages.SanitizeLog) -> None:
        """Markers show that blocks are gone. Only the log vouches for the rest."""
        if sanitize.confirms(log, self._method.sanitize_action):
            return
        doubt = "The drive's log does not confirm the sanitize"
        if self._options.floor == "purge":
            self._job.save_checkpoint({})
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
            self._job.save_checkpoint({})
            raise

    def _restore(self, erased: Sequence[pages.Namespace]) -> None:
        drive = self._drive
        layout.reshape(drive, self._baseline)
        if self._method.is_by_host and _formats_differ(erased, drive.namespaces()):
            # Another format can show media that the tenant's format kept from us.
            markers = verification.Markers(drive, layout.expose(drive, whole=True))
            markers.plant()
            self._erase(markers)
            self._verify(markers)
            layout.reshape(drive, self._baseline)
            self._notes.append("Erased again in the restored LBA format.")
        if self._baseline is None:
            self._notes.append(
                "No layout was recorded, so the drive got the default one."
            )
        else:
            layout.detach_as_recorded(drive, self._baseline)

    def _erase_progress(self, fraction: float) -> None:
        self._job.report_progress(fraction * self._erase_share)


def _formats_differ(
    erased: Sequence[pages.Namespace], restored: Sequence[pages.Namespace]
) -> bool:
    before = [namespace.format for namespace in erased]
    after = [namespace.format for namespace in restored]
    return before != after and len({*before, *after}) > 1


def _unhealthy(warnings: list[str]) -> str:
    return f"SMART critical warning: {', '.join(warnings)}. Replace the drive."
