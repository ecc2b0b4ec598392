"""The ``reset`` cleaner: a PCI reset, for GPUs and network cards."""

from __future__ import annotations

from collections.abc import Callable, Mapping
import functools
import threading
import time
from typing import Any

from oslo_config import cfg

from nova_pcicare import privsep
from nova_pcicare.cleaners import base
from nova_pcicare.cleaners.nvme import drive
from nova_pcicare.conf import cleaning, kinds
from nova_pcicare.conf.choices import choice
from nova_pcicare.privsep import entrypoints, pci_facts

# The kernel itself waits up to a minute for the function, for each way to reset.
_LIMIT_SECONDS = 300
#: Twice what NVIDIA's own tool gives a GPU after a reset.
BOOT_SECONDS = 20.0
_NAMES = {"ids": "IDs", "vpd": "vital product data", "rom": "option ROM"}


class ResetCleaner(base.Cleaner):
    def __init__(self, conf: cfg.ConfigOpts) -> None:
        super().__init__(conf)
        self._checks = kinds.PerKind(conf, _checks)

    def supports(self, device: base.Device) -> bool:
        # A reset would offer a drive to the next tenant with its data intact.
        return not device.is_storage

    def inspect(self, device: base.Device) -> base.Inspection:
        found = self._read(device, threading.Event(), {})
        return base.Inspection(layout={"pci": found})

    def clean(self, job: base.Job) -> base.Report:
        address, lock = job.device.address, str(job.lock_path.absolute())
        which = _ask(lambda: entrypoints.reset(address, lock), job.stopping)
        notes = ["The function was reset and answers again. Nothing was erased.", which]
        baseline = dict(job.baseline or {})
        # Releases up to 0.2.0 recorded this for a card that was only asleep.
        stored = baseline.get("pci", {}).items()
        recorded = {check: value for check, value in stored if value != "unreadable"}
        # Afterwards, since a card may show new firmware only once it is reset.
        found = self._read(job.device, job.stopping, recorded)
        trusted = {*baseline.get("pci_trusted", ()), *(found.keys() - recorded.keys())}
        if trusted:
            notes.append(
                f"Taken on trust for its baseline: {_names(sorted(trusted))}. Check "
                "the device, then run 'nova-pcicare device relearn'."
            )
            baseline["pci_trusted"] = sorted(trusted)
        if unread := [one for one in self._checks(job.device) if one not in found]:
            notes.append(f"The host does not let us read: {_names(unread)}.")
        compared = [check for check in found if check in recorded]
        problem = _changes(recorded, found)
        if compared and not problem:
            notes.append(f"As in its baseline: {_names(compared)}.")
        return base.Report(
            method="pci-reset",
            level="reset",
            output=" ".join(notes),
            unfit_reason=problem,
            baseline={**baseline, "pci": {**found, **recorded}},
        )

    def _read(
        self, device: base.Device, stopping: threading.Event, recorded: base.Json
    ) -> dict[str, str]:
        """Read a card, giving it time to boot before a blank or a change counts."""
        checks = self._checks(device)
        read = functools.partial(entrypoints.read_pci_facts, device.address, checks)
        deadline = time.monotonic() + BOOT_SECONDS
        while True:
            found = dict(_ask(read, stopping)) if checks else {}
            doubtful = pci_facts.BLANK in found.values() or _changes(recorded, found)
            if not doubtful or time.monotonic() >= deadline:
                return found
            if stopping.wait(BOOT_SECONDS / 20):
                raise base.Interrupted("The clean was interrupted.")


def _checks(options: Any) -> list[str]:
    typed = filter(str.strip, options.reset_checks)
    return sorted({choice("reset_checks", one, cleaning.RESET_CHECKS) for one in typed})


def _ask(entrypoint: Callable[[], Any], stopping: threading.Event) -> Any:
    def call() -> Any:
        with privsep.explained():
            return entrypoint()

    return drive.patiently(call, stopping, _LIMIT_SECONDS)


def _changes(recorded: Mapping[str, str], found: Mapping[str, str]) -> str | None:
    changes = [
        f"its {_NAMES[check]} from {recorded[check]} to {now}"
        for check, now in found.items()
        if recorded.get(check, now) != now
    ]
    if not changes:
        return None
    return (
        f"The device has changed: {'; '.join(changes)}. If you updated or replaced "
        "it, run 'nova-pcicare device relearn'. Otherwise reflash it with its vendor's "
        "tool. If this model's answer varies, change [pcicare] reset_checks."
    )


def _names(checks: list[str]) -> str:
    return ", ".join(_NAMES.get(check, check) for check in checks)
