"""One drive's end of a copy between two hosts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
import contextlib
import time
from typing import Any

from nova_pcicare import errors
from nova_pcicare.cleaners import base
from nova_pcicare.cleaners.nvme import features, layout, refusals, shapes
from nova_pcicare.cleaners.nvme.baseline import Offers
from nova_pcicare.cleaners.nvme.drive import ANSWER_SECONDS, Drive
from nova_pcicare.cleaners.nvme.shapes import Shape

#: With nothing read, sent or written for so long, the other host is taken for gone.
STALL_SECONDS = ANSWER_SECONDS
_POLL_SECONDS = 0.05


class End:
    """It moves no blocks until it is told which: the connection can be tried alone."""

    def __init__(self, drive: Drive, require_own_subsystem: Callable[[], None]) -> None:
        self._drive = drive
        self._require_own_subsystem = require_own_subsystem
        self._shape = Shape()
        self._steps, self._last_step = -1, 0.0

    def shape(self) -> Shape:
        found = self._drive.namespaces()
        return Shape.of(found, Offers.of(self._drive.controller(), found))

    def expose(self) -> Shape:
        """Make all of a source's namespaces readable, and return them as they were."""
        drive = self._drive
        try:
            refusals.require_unlocked(drive)
            shape = Shape.of(drive.namespaces())
            if shape.detached:
                self._require_own_subsystem()
                self._shape = shape
                layout.attach_all(drive)
            refusals.require_blocks(drive)
        except base.DeviceUnfit as error:
            # Its cure is for a drive that is to be erased.
            raise base.CleanFailed(str(error).partition(". ")[0] + ".") from error
        features.allow_unwritten_reads(drive)
        self._shape = shape
        return shape

    def impose(self, shape: Shape) -> None:
        """Give a destination the source's namespaces."""
        if Shape.of(self._drive.namespaces()) != Shape(shape.parts, []):
            self._require_own_subsystem()
            shapes.impose(self._drive, shape.parts)
        features.allow_unwritten_reads(self._drive)
        self._shape = shape

    def send(self, host: str, ports: Sequence[int]) -> tuple[int, str]:
        """Listen, and return the port and this end's certificate."""
        self._drive.do.send(self._nsids(), host, ports)
        state = self._started()
        return state["port"], state["certificate"]

    def admit(self, certificate: str) -> None:
        self._drive.do.admit(certificate)

    def receive(self, host: str, port: int, certificate: str) -> str:
        """Connect, and return this end's certificate."""
        self._drive.do.receive(self._nsids(), host, port, certificate)
        return str(self._started()["certificate"])

    def progress(self) -> tuple[int, bool]:
        """Return the bytes done, and whether this end has finished."""
        state, now = self._state(), time.monotonic()
        if state.get("steps", 0) != self._steps:
            self._steps, self._last_step = state.get("steps", 0), now
        if not state.get("finished") and now - self._last_step > STALL_SECONDS:
            raise base.CleanFailed(
                f"The copy has not moved for {STALL_SECONDS:.0f} s. Check the network, "
                "and the kernel's log on both hosts."
            )
        return state.get("done_bytes", 0), bool(state.get("finished"))

    def close(self) -> None:
        with contextlib.suppress(errors.PciCareError):
            self._drive.do.end_transfer()
        for namespace in self._drive.attached() if self._shape.detached else ():
            if namespace.nsid in self._shape.detached:
                self._drive.do.attach(namespace.nsid, False)

    def _nsids(self) -> list[int]:
        return [part.nsid for part in self._shape.parts]

    def _started(self) -> dict[str, Any]:
        deadline = time.monotonic() + ANSWER_SECONDS
        while "certificate" not in (state := self._state()):
            if time.monotonic() > deadline:
                raise base.CleanFailed("The copy did not start. Check the host's load.")
            self._drive.pause(_POLL_SECONDS)
        return state

    def _state(self) -> dict[str, Any]:
        state = self._drive.do.transfer_state()
        if error := state.get("error"):
            raise base.CleanFailed(f"{error[0].upper()}{error[1:].rstrip('.')}.")
        return state
