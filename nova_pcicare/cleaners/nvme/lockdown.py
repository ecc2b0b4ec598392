"""Command and Feature Lockdown, which lasts until the drive's next power cycle."""

from __future__ import annotations

from collections.abc import Collection, Iterable
import contextlib
from typing import NamedTuple

from nova_pcicare.cleaners.nvme.drive import Drive, optional
from nova_pcicare.hardware.nvme import logs, port

_ADMIN_OPCODE, _FEATURE, _MANAGEMENT_OPCODE, _PCIE_OPCODE = 0, 2, 3, 4
_SCOPES = {
    _ADMIN_OPCODE: "admin command",
    _FEATURE: "feature",
    _MANAGEMENT_OPCODE: "management command",
    _PCIE_OPCODE: "PCIe command",
}


class Prohibition(NamedTuple):
    out_of_band: bool
    scope: int
    target: int

    def __str__(self) -> str:
        where = " out of band" if self.out_of_band else ""
        return f"{_SCOPES.get(self.scope)} {self.target:#04x}{where}"


def _commands(*opcodes: int) -> frozenset[Prohibition]:
    return frozenset(Prohibition(False, _ADMIN_OPCODE, opcode) for opcode in opcodes)


(_GET_LOG,) = _commands(0x02)
(ITSELF,) = _commands(0x24)
#: Firmware Commit and Download, Security Send, and Lockdown, which would undo them.
AGAINST_TENANTS = _commands(0x10, 0x11, 0x81) | {ITSELF}
#: What a clean sends.
IN_OUR_WAY = _commands(0x02, 0x09, 0x0A, 0x0D, 0x15, 0x80, 0x82, 0x84)


def read(drive: Drive) -> set[Prohibition]:
    if not drive.controller().can_lock_down:
        return set()
    found: set[Prohibition] = set()
    for out_of_band in (False, True):
        for scope in _SCOPES if out_of_band else (_ADMIN_OPCODE, _FEATURE):
            try:
                page = drive.do.lockdown_log(1 + out_of_band, scope)
            except port.CommandFailed as error:
                if error.status == port.Status.PROHIBITED_BY_LOCKDOWN:
                    return {_GET_LOG}
                continue  # A drive without a management port refuses some lists.
            targets = logs.prohibited(page)
            found.update(Prohibition(out_of_band, scope, one) for one in targets)
    return found


def lockable(drive: Drive) -> frozenset[Prohibition]:
    """Return the admin commands that the drive is able to prohibit."""
    if not drive.controller().can_lock_down:
        return frozenset()
    page = optional(lambda: drive.do.lockdown_log(0, _ADMIN_OPCODE))
    return _commands(*logs.prohibited(page)) if page else frozenset()


def lift(drive: Drive, keep: Collection[Prohibition]) -> set[Prohibition]:
    """Lift all but these, as far as the drive lets us. Return what was lifted."""
    found = read(drive)
    if found == {_GET_LOG}:
        _send(drive, found, False)
        found |= read(drive)
    unwanted = found.difference(keep)
    _send(drive, unwanted, False)
    return unwanted - read(drive) if unwanted else set()


def prohibit(drive: Drive, wanted: Collection[Prohibition]) -> set[Prohibition]:
    """Return all that is prohibited afterwards."""
    found = read(drive)
    missing = set(wanted) - found
    _send(drive, missing, True)
    return read(drive) if missing else found


def names(prohibitions: Iterable[Prohibition]) -> str:
    listed = [str(one) for one in sorted(prohibitions)]
    more = f" and {len(listed) - 8} more" if len(listed) > 8 else ""
    return ", ".join(listed[:8]) + more


def _send(drive: Drive, prohibitions: Iterable[Prohibition], prohibit: bool) -> None:
    # Once Lockdown itself is prohibited, nothing more can be.
    for one in sorted(prohibitions, key=lambda one: (one == ITSELF, one)):
        drive.pause()
        with contextlib.suppress(port.CommandFailed):
            drive.do.lockdown(one.out_of_band, one.scope, one.target, prohibit)
