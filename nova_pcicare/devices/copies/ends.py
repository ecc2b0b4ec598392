"""What both hosts do in a copy: hold their drives, and keep the ledger up to date."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
import contextlib
import dataclasses
import threading
import time

from nova_pcicare import errors
from nova_pcicare.cleaners.base import Device, Job
from nova_pcicare.cleaners.nvme.copying import End
from nova_pcicare.cleaners.registry import Registry
from nova_pcicare.devices.ledger.database import Ledger, LedgerError
from nova_pcicare.devices.reconciler.identifier import Identifier
from nova_pcicare.devices.reconciler.shield import Shield
from nova_pcicare.devices.rules.drive import Copy, Drive
from nova_pcicare.devices.rules.settings import Settings

_POLL_SECONDS = 0.1
_NOTE_SECONDS = 2


@dataclasses.dataclass
class Leg:
    """One drive's part in a copy."""

    drive: Drive
    end: End
    copy: Copy
    size_bytes: int


@dataclasses.dataclass
class Ends:
    ledger: Ledger
    cleaners: Registry
    identifier: Identifier
    shield: Shield
    settings: Settings
    device_at: Callable[[str], Device]
    stopping: threading.Event = dataclasses.field(default_factory=threading.Event)

    def drives_of(self, server_uuid: str) -> list[Drive]:
        with self.ledger.reading() as tables:
            drives = sorted(tables.in_slots().items())
        return [drive for at, drive in drives if drive.belongs_to(server_uuid, at)]

    @contextlib.contextmanager
    def opened(self, drive: Drive, borrow: bool) -> Iterator[End]:
        """Its writer lock keeps erases and probes away for as long as this lasts."""
        device = self.device_at(drive.address)
        lock = self.settings.lock_path(drive.address)
        job = Job(device, lock, drive.serial, drive.baseline, stopping=self.stopping)
        with contextlib.ExitStack() as stack:
            stack.enter_context(self.shield.working(device))
            with self.identifier.turn(drive.address):
                end = stack.enter_context(self.cleaners.copying(job, borrow))
            yield end

    def watch(self, legs: Sequence[Leg], report: Callable[[float], None]) -> None:
        """Return once each has finished. ``report`` gets the fraction done."""
        started = noted = time.monotonic()
        while True:
            states = [leg.end.progress() for leg in legs]
            if all(finished for _, finished in states):
                return
            if (now := time.monotonic()) - noted >= _NOTE_SECONDS:
                noted = now
                for leg, (done, _) in zip(legs, states):
                    self._note_progress(leg, done, now - started)
                total = sum(leg.size_bytes for leg in legs)
                report(sum(done for done, _ in states) / max(total, 1))
            if self.stopping.wait(_POLL_SECONDS):
                raise errors.Interrupted("nova-compute is stopping.")

    def _note_progress(self, leg: Leg, done: int, seconds: float) -> None:
        if done:
            left = round(seconds * (leg.size_bytes - done) / done)
            fraction = round(done / leg.size_bytes, 3)
            copy = dataclasses.replace(leg.copy, progress=fraction, seconds_left=left)
            with contextlib.suppress(LedgerError):
                self.note(leg.drive, copy)

    def note_checked(self, legs: Sequence[Leg]) -> None:
        for leg in legs:
            checked = dataclasses.replace(leg.copy, checked=True)
            self.note(leg.drive, checked, f"copied {checked.other_end}, and checked")

    def note(self, drive: Drive, copy: Copy, line: str | None = None) -> None:
        with self.ledger.writing() as tables:
            now = tables.get(drive.address)
            same = now and now.drive_id == drive.drive_id
            if now and same and now.belongs_to(drive.server_uuid, drive.address):
                tables.put(dataclasses.replace(now, copy=copy), line)
