"""The ``nvme`` entry point."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
import contextlib
import functools
import pathlib
import socket
import threading
from typing import Any

from oslo_config import cfg

from nova_pcicare import privsep
from nova_pcicare.cleaners import base
from nova_pcicare.cleaners.nvme import (
    attachments,
    baseline,
    binding,
    copying,
    erasure,
    health,
    methods,
    qualification,
    refusals,
    sanitize,
    settings,
    survey,
)
from nova_pcicare.cleaners.nvme.drive import Drive
from nova_pcicare.conf import kinds
from nova_pcicare.hardware import writer_lock
from nova_pcicare.hardware.nvme import pages
from nova_pcicare.privsep import entrypoints, pci

#: What sysfs shows between binding a drive and the answer to its first Identify.
_NOT_YET_READ = ("", "(efault)")


class NvmeCleaner(base.Cleaner):
    def __init__(self, conf: cfg.ConfigOpts) -> None:
        super().__init__(conf)
        self._settings = kinds.PerKind(conf, settings.Settings.read)
        self._state_dir = pathlib.Path(conf.pcicare.state_dir).absolute()

    def supports(self, device: base.Device) -> bool:
        return device.pci_class == pci.NVME_CLASS

    def identify(self, device: base.Device) -> str | None:
        with contextlib.suppress(OSError):
            for serial in pci.Function(device.address).path.glob("nvme/*/serial"):
                found = pages.text(serial.read_bytes())
                return None if found in _NOT_YET_READ else found
        return None

    def read_serial(self, device: base.Device) -> str:
        with self._looking_at(device) as drive:
            return drive.controller().serial

    def inspect(self, device: base.Device) -> base.Inspection:
        with self._looking_at(device) as drive:
            controller = drive.controller()
            running = pages.SanitizeState.RUNNING
            if controller.can_sanitize and sanitize.status(drive).state is running:
                raise base.DeviceBusy("The drive is running a sanitize.")
            namespaces = drive.namespaces()
            # A drive with no namespace is one that nobody has set up.
            layout = (
                survey.take(drive, self._settings(device)).stored()
                if namespaces
                else None
            )
            return base.Inspection(
                serial=controller.serial or None,
                signature=_signature(drive, namespaces),
                traits=methods.traits(controller),
                layout=layout,
                fingerprint=drive.fingerprint(),
            )

    def write_counters(self, device: base.Device) -> base.WriteCounters | None:
        with self._looking_at(device) as drive:
            return health.write_counters(drive)

    def find_data(self, job: base.Job) -> str | None:
        with self._looking_at(job.device) as drive:
            attached = drive.attached()
            for nsid, first, count in drive.slices(attached, job.report_progress):
                # Not raised in here, which would leave the drive on the nvme driver.
                if job.stopping.is_set():
                    break
                if drive.do.find_data(nsid, first, count, None) is not None:
                    return f"data with no signature on namespace {nsid}"
            else:
                return None
        raise base.Interrupted("The search for data was stopped.")

    def plan(self, device: base.Device) -> base.Plan:
        options = self._settings(device)
        with self._looking_at(device) as drive:
            method = options.method_for(drive)
            refusals.require_blocks(drive)
            unknown = baseline.Baseline()
            attachments.require_own_subsystem(drive, unknown, options.ports_unused)
            refusals.require_unlocked(drive)
            refusals.require_writable(drive, drive.warnings())
        return base.Plan(method.name, method.level)

    def clean(self, job: base.Job) -> base.Report:
        with self._opened(job.device, job.lock_path, job.stopping) as drive:
            return erasure.Erasure(drive, job, self._settings(job.device)).run()

    def qualify(self, job: base.Job, request: qualification.Request) -> base.Json:
        """Destroy the drive's data by each of its methods, and report on them."""
        options = self._settings(job.device)
        with self._opened(job.device, job.lock_path, job.stopping) as drive:
            return qualification.Qualification(drive, job, options, request).run()

    @contextlib.contextmanager
    def copying(self, job: base.Job, borrow: bool) -> Iterator[copying.End]:
        """Without ``borrow`` the drive is not touched, and a guest may have it."""
        device, lock = job.device, job.lock_path
        with contextlib.ExitStack() as stack:
            _require_no_writer(lock)
            stack.enter_context(writer_lock.writing(lock))
            drive = self._drive(device, lock, job.stopping)
            if borrow:
                drive = stack.enter_context(self._opened(device, lock, job.stopping))
                refusals.require_same_drive(drive.controller().serial, job.serial)
            guard = functools.partial(
                attachments.require_own_subsystem,
                drive,
                baseline.Baseline.parse(job.baseline),
                self._settings(device).ports_unused,
            )
            yield stack.enter_context(contextlib.closing(copying.End(drive, guard)))

    def show_disks(self, device: base.Device) -> None:
        """Put a drive on the ``nvme`` driver, for a cleaner that is not ours."""
        self._drive(device, self._idle_lock(device), threading.Event()).do.show_disks()

    def park(self, device: base.Device) -> None:
        drive = self._drive(device, self._idle_lock(device), threading.Event())
        drive.do.bind(pci.VFIO, pci.VFIO)

    def run_operation(
        self, address: str, lock: pathlib.Path, name: str, arguments: Sequence[Any]
    ) -> Any:
        """Cross to the privileged side."""
        with privsep.explained():
            return entrypoints.nvme(address, str(lock.absolute()), name, arguments)

    def _looking_at(
        self, device: base.Device
    ) -> contextlib.AbstractContextManager[Drive]:
        return self._opened(device, self._idle_lock(device), threading.Event())

    def _idle_lock(self, device: base.Device) -> pathlib.Path:
        host = getattr(self.conf, "host", socket.gethostname())
        lock = writer_lock.path_for(self._state_dir, host, device.address)
        _require_no_writer(lock)
        return lock

    def _drive(
        self, device: base.Device, lock: pathlib.Path, stopping: threading.Event
    ) -> Drive:
        call = functools.partial(self.run_operation, device.address, lock)
        return Drive(call, stopping, self._settings(device).stall_seconds)

    @contextlib.contextmanager
    def _opened(
        self, device: base.Device, lock: pathlib.Path, stopping: threading.Event
    ) -> Iterator[Drive]:
        drive = self._drive(device, lock, stopping)
        record = self._state_dir / "bindings" / device.address
        with binding.borrowed(drive, record):
            yield drive


def _require_no_writer(lock: pathlib.Path) -> None:
    with binding.in_state_dir():
        if writer_lock.has_writer(lock):
            raise base.DeviceBusy("An earlier clean or a copy still has the drive.")


def _signature(drive: Drive, namespaces: Sequence[pages.Namespace]) -> str | None:
    for namespace in namespaces:
        found = namespace.attached and drive.do.signature(namespace.nsid)
        if found:
            return f"{found} on namespace {namespace.nsid}"
    for namespace in namespaces:
        if not namespace.attached:
            return f"unknown contents of the detached namespace {namespace.nsid}"
    return None
