"""Undoes what a tenant has left in the way of an erase."""

from __future__ import annotations

from nova_pcicare.cleaners.nvme import allocation, layout, methods, refusals
from nova_pcicare.cleaners.nvme.baseline import Baseline
from nova_pcicare.cleaners.nvme.drive import Drive
from nova_pcicare.hardware.nvme import pages


def prepare(
    drive: Drive, baseline: Baseline, method: methods.Method, notes: list[str]
) -> list[pages.Namespace]:
    """Return attached, writable namespaces that cover what the method needs."""
    refusals.require_unlocked(drive)
    refusals.require_writable(drive, drive.warnings())
    layout.attach_all(drive, required=not method.sanitize_action)
    if baseline.ordinary and drive.controller().can_create:
        _delete_zoned(drive, baseline, notes)
    refusals.require_blocks(drive)
    if method.sanitize_action:
        return layout.expose_what_we_can(drive)
    namespaces = layout.expose(drive, baseline.namespaces)
    if left := allocation.unallocated_bytes(drive):
        notes.append(f"{left} bytes fit in no namespace, and were not erased.")
    return namespaces


def _delete_zoned(drive: Drive, baseline: Baseline, notes: list[str]) -> None:
    refusals.require_blocks(drive, zoned_too=True)
    zoned = drive.other_command_sets()
    if zoned:
        allocation.require_room(drive, baseline.namespaces or ())
        allocation.delete(drive, [one for one in drive.attached() if one.nsid in zoned])
        notes.append("Deleted zoned namespaces that the baseline does not have.")
