"""A drive as the unprivileged side sees it: named operations, and decoded pages."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
import functools
import hashlib
import threading
import time
from typing import Any, TypeVar, cast

from nova_pcicare import privsep
from nova_pcicare.cleaners import base
from nova_pcicare.hardware.nvme import pages, port
from nova_pcicare.privsep.nvme import operations

#: Runs a named operation with its arguments.
Call = Callable[[str, Sequence[Any]], Any]

#: Longer than the kernel takes to give up on a command, or on a controller.
ANSWER_SECONDS = 180.0
_SLOWEST_BYTES_PER_SECOND = 50 << 20
_LONGEST_SECONDS = 30 * 86400
_FIRST_SLICE_BYTES = 256 << 20
_SLICE_SECONDS = 1.0
_Answer = TypeVar("_Answer")


def optional(ask: Callable[[], _Answer]) -> _Answer | None:
    """Return None for what a healthy drive may refuse, or answer with nonsense."""
    try:
        return ask()
    except (port.CommandFailed, pages.BadPage):
        return None


def patiently(work: Callable[[], Any], stop: threading.Event, seconds: float) -> Any:
    """Wait for privileged work, but not past the limit or the service's stop.

    Nothing can cancel it. It goes on holding the writer lock until it ends.
    """
    outcome: futures.Future[Any] = futures.Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name="pcicare-privileged", daemon=True).start()
    deadline = daemons_deadline = time.monotonic() + seconds
    while not futures.wait([outcome], timeout=0.2).done:
        if stop.is_set():
            raise base.Interrupted("The clean was interrupted.")
        if privsep.is_starting():
            # That time is the host's, and not the device's.
            deadline = time.monotonic() + seconds
            if time.monotonic() > daemons_deadline:
                raise privsep.Unavailable(
                    "privsep",
                    f"The privileged daemon has not started in {seconds:.0f} s. Check "
                    "the host's load, and that sudo answers at once for nova's user.",
                )
        elif time.monotonic() > deadline:
            raise base.CleanFailed(
                f"The device gave no answer in {seconds:.0f} s. See the kernel's log."
            )
    return outcome.result()


class _Remote:
    def __init__(self, call: Call, stop: threading.Event, seconds: float) -> None:
        self._call, self._stop, self._seconds = call, stop, seconds

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return lambda *arguments: patiently(
            functools.partial(self._call, name, arguments), self._stop, self._seconds
        )


class Drive:
    def __init__(self, call: Call, stopping: threading.Event, stall: float) -> None:
        self._call = call
        self._stopping = stopping
        self.stall_seconds = stall
        self.do = self.within(max(stall, ANSWER_SECONDS))

    def within(self, seconds: float) -> operations.Operations:
        remote = _Remote(self._call, self._stopping, seconds)
        return cast(operations.Operations, remote)

    def pause(self, seconds: float = 0) -> None:
        if self._stopping.wait(seconds):
            raise base.Interrupted("The clean was interrupted.")

    def time_limit(self, size_bytes: int, estimate: float = 0) -> float:
        """Return how long the firmware may take over that much media."""
        work = max(size_bytes / _SLOWEST_BYTES_PER_SECOND, 3 * estimate)
        return self.stall_seconds + min(work, _LONGEST_SECONDS)

    def controller(self) -> pages.Controller:
        return pages.Controller.decode(self.do.controller())

    def namespaces(self) -> list[pages.Namespace]:
        """Return every namespace, the detached ones included."""
        attached = set(pages.namespace_ids(self.do.namespace_list(True)))
        allocated = set(attached)
        if self.controller().can_attach:
            allocated.update(pages.namespace_ids(self.do.namespace_list(False)))
        wanted = [(nsid, nsid in attached) for nsid in sorted(allocated)]
        return [
            pages.Namespace.decode(nsid, page, is_attached)
            for (nsid, is_attached), page in zip(wanted, self.do.namespaces(wanted))
        ]

    def attached(self) -> list[pages.Namespace]:
        return [found for found in self.namespaces() if found.attached]

    def other_command_sets(self) -> dict[int, int]:
        """Return the command set of each attached namespace that is no plain disk."""
        # Zoned namespaces came as an addition to NVMe 1.4.
        if not self.controller().is_at_least(1, 4):
            return {}
        found = {}
        for nsid in pages.namespace_ids(self.do.namespace_list(True)):
            page = optional(functools.partial(self.do.namespace_descriptors, nsid))
            if page and pages.command_set(page) != pages.BLOCKS:
                found[nsid] = pages.command_set(page)
        return found

    def capacity_bytes(self) -> int:
        return self.controller().total_bytes or sum(
            namespace.size_bytes for namespace in self.namespaces()
        )

    def fingerprint(self) -> str:
        digests = " ".join(self.do.digest(found.nsid) for found in self.attached())
        return hashlib.sha256(digests.encode()).hexdigest()

    def warnings(self) -> list[str]:
        return pages.critical_warnings(self.do.health_log())

    def format(self, nsid: int, wanted: pages.LbaFormat, erase: int = 0) -> None:
        self.pause()
        limit = self.time_limit(self.capacity_bytes())
        # The kernel enforces the limit, by resetting the controller.
        remote = self.within(limit + ANSWER_SECONDS)
        remote.format(nsid, wanted.flbas, wanted.protection, erase, limit)

    def restart(self) -> None:
        """Reset the controller, and have the kernel look at its namespaces anew."""
        serial = self.controller().serial
        self.do.bind("", self.do.binding()[1])
        self.do.open()
        if self.controller().serial != serial:
            raise base.DeviceUnfit(
                "The serial number changed at a reset, so this drive was left alone. "
                "Check which drive is in the slot."
            )
        self.do.claim()

    def slices(
        self, namespaces: Sequence[pages.Namespace], progress: Callable[[float], None]
    ) -> Iterator[tuple[int, int, int]]:
        """Yield (nsid, first block, count) over everything, a second's work each."""
        total = sum(namespace.size_bytes for namespace in namespaces)
        done, size = 0, _FIRST_SLICE_BYTES
        for namespace in namespaces:
            first, block_bytes = 0, namespace.format.block_bytes
            while first < namespace.blocks:
                self.pause()
                count = min(size // block_bytes, namespace.blocks - first)
                started = time.monotonic()
                yield namespace.nsid, first, count
                taken = time.monotonic() - started
                if taken > 2 * _SLICE_SECONDS:
                    size = max(size // 2, 16 << 20)
                elif taken < _SLICE_SECONDS / 2 and count * block_bytes == size:
                    size *= 4 if taken < _SLICE_SECONDS / 4 else 2
                first += count
                done += count * block_bytes
                progress(done / total)
