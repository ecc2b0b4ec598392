"""Follows a sanitize, which runs in the drive and outlasts us and the host."""

from collections.abc import Callable
import time

from nova_pcicare.cleaners import base
from nova_pcicare.cleaners.nvme.drive import Drive
from nova_pcicare.hardware.nvme import pages, port
from nova_pcicare.privsep.nvme import operations

_State = pages.SanitizeState
# How long a drive that shows no sign of our sanitize gets to begin it.
_START_SECONDS = 10.0


def status(drive: Drive) -> pages.SanitizeLog:
    """Read the log, corrected by the media, which refuses I/O during a sanitize."""
    log = pages.SanitizeLog.decode(drive.do.sanitize_log())
    if log.state is _State.RUNNING:
        return log
    attached = pages.namespace_ids(drive.do.namespace_list(True))
    states: dict[int, pages.SanitizeState] = {
        port.Status.SANITIZE_IN_PROGRESS: _State.RUNNING,
        port.Status.SANITIZE_FAILED: _State.FAILED,
    }
    try:
        if attached:
            drive.do.sample(attached[0], [0], bytes(operations.TOKEN_BYTES))
    except port.CommandFailed as error:
        if error.status in states:
            state = states[error.status]
            return pages.SanitizeLog(state, None, log.action, log.estimates)
    return log


def wait(drive: Drive, progress: Callable[[float], None]) -> pages.SanitizeLog:
    """Return the log once no sanitize is running."""
    log = status(drive)
    if log.state is not _State.RUNNING:
        return log
    estimate = log.estimates.get(log.action, max(log.estimates.values(), default=0))
    limit = drive.time_limit(drive.capacity_bytes(), estimate)
    # Some drives move in coarse steps, or only once at the end.
    patience = max(drive.stall_seconds, min(estimate, limit), limit / 20)
    started = moved = time.monotonic()
    furthest = -1.0
    while log.state is _State.RUNNING:
        now = time.monotonic()
        if log.progress is not None and log.progress > furthest:
            furthest, moved = log.progress, now
            progress(furthest)
        if log.progress is not None and now - moved > patience:
            raise _stuck(f"has stood at {furthest:.0%} for {now - moved:.0f} s")
        if now - started > limit:
            raise _stuck(f"is still running after its limit of {limit:.0f} s")
        drive.pause(min(max((now - started) / 50, 0.05), 5))
        log = status(drive)
    return log


def run(
    drive: Drive,
    action: int,
    progress: Callable[[float], None],
    data_remains: Callable[[], bool],
) -> pages.SanitizeLog:
    drive.pause()
    drive.do.sanitize(action)
    deadline = time.monotonic() + min(_START_SECONDS, drive.stall_seconds)
    log = wait(drive, progress)
    # The log may still be an earlier run's, with ours yet to begin.
    while log.state is not _State.FAILED and time.monotonic() < deadline:
        try:
            if not data_remains():
                break
        except port.CommandFailed as error:
            if error.status != port.Status.SANITIZE_IN_PROGRESS:
                raise
        drive.pause(0.1)
        log = wait(drive, progress)
    if log.state is _State.FAILED:
        raise base.CleanFailed(
            "The drive reports that the sanitize failed. If that lasts, replace it."
        )
    return log


def leave_failure_mode(drive: Drive, action: int) -> None:
    """After a failed sanitize a drive refuses all I/O, our markers included."""
    try:
        drive.do.sanitize(pages.SanitizeAction.EXIT_FAILURE)
    except port.CommandFailed:
        # In the restricted mode the only way out is a sanitize that succeeds.
        if action:
            run(drive, action, lambda fraction: None, lambda: False)


def confirms(log: pages.SanitizeLog, action: int) -> bool:
    return log.state is _State.DONE and log.action in (0, action)


def _stuck(how: str) -> base.DeviceUnfit:
    return base.DeviceUnfit(
        f"The sanitize {how}. Power-cycle the drive and clean it again, or replace it."
    )
