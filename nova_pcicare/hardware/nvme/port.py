"""The command interface to one controller.

The privileged side implements it on the kernel, and the tests on a simulation.
"""

from __future__ import annotations

from collections.abc import Collection
import dataclasses
import enum
from typing import Protocol

from nova_pcicare import errors


class Status(enum.IntEnum):
    """The status type and code of a failed command."""

    INVALID_OPCODE = 0x001
    INVALID_FIELD = 0x002
    INTERNAL_ERROR = 0x006
    INVALID_NAMESPACE = 0x00B
    HOST_ID_FORMAT = 0x018
    SANITIZE_FAILED = 0x01C
    SANITIZE_IN_PROGRESS = 0x01D
    NAMESPACE_WRITE_PROTECTED = 0x020
    COMMAND_INTERRUPTED = 0x021
    PROHIBITED_BY_LOCKDOWN = 0x023
    HOST_ID_NOT_SET = 0x027
    LBA_OUT_OF_RANGE = 0x080
    RESERVATION_CONFLICT = 0x083
    FORMAT_IN_PROGRESS = 0x084
    INVALID_FORMAT = 0x10A
    FEATURE_NOT_SAVEABLE = 0x10D
    FEATURE_NOT_CHANGEABLE = 0x10E
    INSUFFICIENT_CAPACITY = 0x115
    NO_NAMESPACE_ID_LEFT = 0x116
    NAMESPACE_IS_PRIVATE = 0x119
    READ_ONLY_RANGE = 0x182
    INVALID_ZONE_WRITE = 0x1BC
    WRITE_FAULT = 0x280
    UNRECOVERED_READ_ERROR = 0x281
    ACCESS_DENIED = 0x286
    UNWRITTEN_BLOCK = 0x287


#: A firmware activation waits for a conventional, subsystem or controller reset.
AWAITS_RESET = (0x10B, 0x110, 0x111)
# These say nothing of the command itself: it was aborted or lost on the way, or the
# drive was in trouble. The bit alone is no guide, since many drives never set it.
_PASSING = (0x004, 0x005, 0x006, 0x007, 0x008, 0x021, 0x022, 0x024, 0x082, 0x084)
_PATH_RELATED, _DO_NOT_RETRY, _STATUS_MASK = 0x3, 0x4000, 0x7FF

_CURES: dict[int, str] = {
    Status.PROHIBITED_BY_LOCKDOWN: "Power-cycle the host, which ends a lockdown.",
    Status.SANITIZE_FAILED: "Only a sanitize that succeeds ends that: allow one in "
    "[pcicare] nvme_methods, or replace the drive.",
    Status.RESERVATION_CONFLICT: "Clear the reservation with 'nvme resv-release'.",
    Status.ACCESS_DENIED: "If it is locked, revert it with the PSID on its label.",
}
_LAST_RESORT = "If that lasts, power-cycle the host or replace the drive."


class CommandFailed(errors.CleanFailed):
    def __init__(self, command: str, status: int, cure: str = _LAST_RESORT) -> None:
        # Privsep rebuilds an exception from its args.
        super().__init__(command, status, cure)
        self.command = command
        self.status = status
        self.cure = _CURES.get(status, cure)

    def __str__(self) -> str:
        return f"{self.problem} {self.cure}"

    @property
    def problem(self) -> str:
        names = {known.value: known.name for known in Status}
        name = names.get(self.status, "error").lower().replace("_", " ")
        return f"The drive failed {self.command}: {name} (status {self.status:#x})."


class NotNow(errors.CleanFailed):
    """The drive asks for the command again. No caller may take that for a refusal."""

    def __init__(self, command: str, status: int) -> None:
        super().__init__(command, status)
        self.command, self.status = command, status

    def __str__(self) -> str:
        return str(CommandFailed(self.command, self.status))


def failure(command: str, status_field: int) -> errors.CleanFailed:
    """Return the error for a completion's whole status field."""
    status = status_field & _STATUS_MASK
    passing = status in _PASSING or status >> 8 == _PATH_RELATED
    if passing and not status_field & _DO_NOT_RETRY:
        return NotNow(command, status)
    return CommandFailed(command, status)


@dataclasses.dataclass(frozen=True)
class Command:
    name: str
    opcode: int
    nsid: int = 0
    #: Command dwords 10 and up.
    dwords: tuple[int, ...] = ()
    #: What to send, or for a command that reads, a blank of the answer's size.
    data: bytes = b""
    metadata: bytes = b""
    #: 0 leaves the limit to the kernel.
    timeout_seconds: float = 0


@dataclasses.dataclass(frozen=True)
class Completion:
    result: int = 0
    data: bytes = b""
    metadata: bytes = b""


class Port(Protocol):
    def binding(self) -> tuple[str, str]:
        """Return the driver and the ``driver_override``, each empty if none."""

    def bind(self, driver: str, override: str) -> None:
        """Set the binding, unless the host or a guest uses the drive."""

    def open(self) -> None:
        """Bind to ``nvme`` and hold the controller."""

    def close(self) -> None:
        """Let go of the controller and its disks."""

    def claim(self, nsids: Collection[int]) -> None:
        """Hold exactly these namespaces' disks, so that the host cannot."""

    def await_disks(self, nsids: Collection[int]) -> None:
        """Wait until another program would find these namespaces' disks."""

    def relative(self) -> str | None:
        """Name another PCI function that is known to be part of this drive."""

    def admin(self, command: Command) -> Completion:
        """Run an admin command, or raise ``CommandFailed``."""

    def io(self, command: Command) -> Completion:
        """Run an I/O command on a claimed namespace, or raise ``CommandFailed``."""

    def disk(self, nsid: int) -> int | None:
        """Return a claimed namespace's descriptor for direct I/O, if it has one."""

    def clear_memory(self) -> list[str]:
        """Zero a closed controller's memory, and name the regions that it has."""
