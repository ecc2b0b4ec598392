"""Tries each of a drive's erase methods on a known pattern, and the restoration.

Each result is saved as it comes, so an interrupted run goes on with the next trial.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
import contextlib
import dataclasses
import functools
import time
from typing import Any

from nova_pcicare.cleaners import base
from nova_pcicare.cleaners.nvme import (
    allocation,
    attachments,
    erase,
    features,
    health,
    layout,
    methods,
    preparation,
    profile,
    refusals,
    sanitize,
    survey,
)
from nova_pcicare.cleaners.nvme.baseline import Baseline
from nova_pcicare.cleaners.nvme.drive import Drive
from nova_pcicare.cleaners.nvme.findings import Findings
from nova_pcicare.cleaners.nvme.settings import Settings
from nova_pcicare.cleaners.nvme.verification import Markers
from nova_pcicare.hardware.nvme import pages, port

_KEY = "qualification"
_ERASE_COMMANDS = ("Sanitize", "Format NVM", "Write Zeroes")
_Result = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Request:
    #: Tells a run that was interrupted from an earlier one.
    id: str
    #: Empty for all that the drive advertises.
    methods: Sequence[str] = ()
    #: Also delete and create its namespaces.
    recreate: bool = False


class Qualification:
    def __init__(
        self, drive: Drive, job: base.Job, options: Settings, request: Request
    ) -> None:
        self._drive, self._job = drive, job
        self._options, self._request = options, request
        self._saved: dict[str, Any] = {}
        self._trials = 1

    def run(self) -> base.Json:
        drive = self._drive
        refusals.require_same_drive(drive.controller().serial, self._job.serial)
        refusals.require_blocks(drive)
        recorded = Baseline.parse(self._job.baseline)
        attachments.require_own_subsystem(drive, recorded, self._options.ports_unused)
        drive.do.claim()
        self._settle()
        refusals.require_unlocked(drive)
        refusals.require_writable(drive, drive.warnings())
        self._begin()
        trials = self._plan()
        self._trials = len(trials)
        for name, trial in trials.items():
            if name not in self._saved["results"]:
                self._saved["results"][name] = self._attempt(trial)
                self._save()
                self._progress(0)
        results = {**self._saved["results"], "restore": self._attempt(self._restore)}
        return self._report(results)

    def _begin(self) -> None:
        drive, earlier = self._drive, self._job.checkpoint.get(_KEY, {})
        self._returned = health.on_return(drive, self._job)
        # A run that was given up may have left its own layout on the drive.
        self._saved = {
            "id": self._request.id,
            "original": earlier.get("original") or self._survey(),
            "profile": earlier.get("profile") or profile.read(drive),
            "results": dict(earlier["results"])
            if earlier.get("id") == self._request.id
            else {},
        }
        self._original = Baseline.parse(self._saved["original"])
        self._save()

    def _survey(self) -> base.Json | None:
        found = survey.take(self._drive, self._options)
        return found.stored() if found.namespaces else None

    def _save(self, finished: bool = False) -> None:
        # Without an earlier clean's markers, which prove nothing after our writes.
        counters = {health.CHECKPOINT_KEY: dataclasses.asdict(self._returned)}
        self._job.save_checkpoint(counters | ({} if finished else {_KEY: self._saved}))

    def _plan(self) -> dict[str, Callable[[], _Result]]:
        controller, asked = self._drive.controller(), self._request.methods
        trials: dict[str, Callable[[], _Result]] = {
            method.name: functools.partial(self._try_method, method)
            for method in methods.offered(
                self._drive, "clear", self._options.crypto_format
            )
            if not asked or method.name in asked
        }
        if controller.can_attach:
            trials["detach"] = self._try_detaching
        if controller.can_format:
            trials["reformat"] = self._try_reformatting
        if controller.can_create and self._request.recreate:
            trials["recreate"] = self._try_recreating
        return trials

    def _attempt(self, trial: Callable[[], _Result]) -> _Result:
        started = time.monotonic()
        try:
            self._settle()
            result = {"works": True, **trial()}
        except base.HostFault:
            raise
        except port.CommandFailed as error:
            result = {"works": False, "detail": error.problem}
            if error.command in _ERASE_COMMANDS:
                result["status"] = error.status
        except base.CleanFailed as error:
            result = {"works": False, "detail": str(error)}
        return {**result, "seconds": round(time.monotonic() - started, 1)}

    def _settle(self) -> None:
        """Wait for a sanitize, and leave the failure mode of one that failed."""
        if self._drive.controller().can_sanitize:
            log = sanitize.wait(self._drive, lambda fraction: None)
            if log.state is pages.SanitizeState.FAILED:
                offered = methods.offered(self._drive, "clear", "clear")
                actions = (one.sanitize_action for one in offered)
                way_out = next(
                    (one for one in actions if one not in (0, log.action)), 0
                )
                sanitize.leave_failure_mode(self._drive, way_out or log.action)

    def _try_method(self, method: methods.Method) -> _Result:
        drive, clock = self._drive, [time.monotonic()]
        layout.attach_all(drive)
        preparation.clear_reservations(drive, Findings())
        features.allow_unwritten_reads(drive)
        # No namespace is deleted here, though a clean would to reach everything.
        namespaces = layout.expose_what_we_can(drive)
        if not namespaces:
            raise layout.no_namespace()
        markers = Markers(drive, namespaces)
        for piece in drive.slices(namespaces, self._part(0)):
            drive.do.pattern(*piece, markers.token)
        markers.plant()
        clock.append(time.monotonic())
        log = erase.run(drive, method, markers, self._part(1))
        clock.append(time.monotonic())
        detail = markers.verify(method.is_by_host, True, self._part(2))
        clock.append(time.monotonic())
        level = method.level
        if log and not sanitize.confirms(log, method.sanitize_action):
            level, detail = "clear", f"{detail}; the drive's log does not confirm it"
        if left := allocation.unallocated_bytes(drive):
            detail += f"; {left} unallocated bytes were not tested"
        phases = ("write_seconds", "erase_seconds", "read_seconds")
        times = {one: round(clock[i + 1] - clock[i], 1) for i, one in enumerate(phases)}
        return {"level": level, "detail": detail, **times}

    def _try_detaching(self) -> _Result:
        self._restore()
        for namespace in self._drive.attached():
            self._drive.do.attach(namespace.nsid, False)
        return self._restore()

    def _try_reformatting(self) -> _Result:
        drive = self._drive
        self._restore()
        for namespace in drive.attached()[:1]:
            for other in namespace.offered:
                if other.index != namespace.format.index and not other.metadata_bytes:
                    everything = drive.controller().formats_all_at_once
                    drive.format(
                        pages.BROADCAST if everything else namespace.nsid, other
                    )
                    return self._restore()
        return {"detail": "not tried: it has no other LBA format without metadata"}

    def _try_recreating(self) -> _Result:
        drive = self._drive
        allocation.require_room(drive, self._original.namespaces or ())
        if allocation.refuses_to_create(drive):
            raise base.CleanFailed("It creates no namespace, so none was deleted.")
        allocation.delete(drive, drive.namespaces())
        return self._restore()

    def _restore(self) -> _Result:
        """Put back the layout and the features that the drive came with."""
        drive, original = self._drive, self._original
        restored = layout.reshape(drive, original.namespaces)
        self._original = dataclasses.replace(original, namespaces=restored)
        self._saved["original"] = self._original.stored()
        self._save()
        findings = Findings()
        if original.state:
            features.restore(drive, original.state.features, findings)
        attachments.restore(drive, self._original)
        if findings.problems:
            raise base.CleanFailed(" ".join(findings.problems))
        lost = sum(
            (one.blocks - one.remade[1]) * one.format.block_bytes
            for one in restored
            if one.remade and one.is_short
        )
        return {"detail": f"restored, less {lost} bytes" if lost else "restored"}

    def _part(self, third: int) -> Callable[[float], None]:
        return lambda fraction: self._progress((third + fraction) / 3)

    def _progress(self, of_this_trial: float) -> None:
        done = len(self._saved["results"]) + of_this_trial
        self._job.report_progress(min(done / self._trials, 1))

    def _report(self, results: dict[str, _Result]) -> base.Json:
        names = [one.name for one in methods.STRONGEST_FIRST]
        tried = {name: results[name] for name in names if name in results}
        working = [name for name, result in tried.items() if result["works"]]
        # A refusal is the simulator's to repeat. Any other failure is for people.
        quirks = {
            "refuses": {
                n: one["status"] for n, one in tried.items() if "status" in one
            },
            "fails": [name for name in tried if name not in working],
        }
        purges = bool(working) and tried[working[0]]["level"] == "purge"
        settings = {
            "nvme_methods": ", ".join(working),
            "nvme_minimum_level": "purge" if purges else "clear",
        }
        with contextlib.suppress(base.CleanFailed):
            gigabytes = self._drive.capacity_bytes() / 1e9
            settings["expected_capacity_gb"] = f"{gigabytes:.5g}"
        if results["restore"]["works"]:
            self._save(finished=True)
        device = self._job.device
        ids = {"vendor_id": device.vendor_id, "product_id": device.product_id}
        return {
            "trials": [{"name": name, **one} for name, one in results.items()],
            "settings": ids | settings if working else {},
            "profile": {**self._saved["profile"], "quirks": quirks},
        }
