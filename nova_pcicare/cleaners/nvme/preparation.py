"""Undoes what a tenant has left in the way of an erase."""

from __future__ import annotations

import contextlib

from nova_pcicare.cleaners.nvme import allocation, features, layout, methods, refusals
from nova_pcicare.cleaners.nvme.baseline import Baseline
from nova_pcicare.cleaners.nvme.drive import Drive, optional
from nova_pcicare.cleaners.nvme.findings import Findings
from nova_pcicare.hardware.nvme import logs, pages, port


def prepare(
    drive: Drive, baseline: Baseline, method: methods.Method, findings: Findings
) -> list[pages.Namespace]:
    """Return attached, writable namespaces that cover what the method needs."""
    features.end_error_injection(drive, findings)
    refusals.require_unlocked(drive)
    warnings = drive.warnings()
    if not baseline.ordinary:
        refusals.require_writable(drive, warnings)
    layout.attach_all(drive, required=not method.sanitize_action)
    if baseline.ordinary:
        _lift_write_protection(drive, findings)
        refusals.require_writable(drive, warnings)
    clear_reservations(drive, findings)
    if baseline.ordinary and drive.controller().can_create:
        _delete_zoned(drive, baseline, findings)
    refusals.require_blocks(drive)
    features.allow_unwritten_reads(drive)
    if method.sanitize_action:
        return layout.expose_what_we_can(drive)
    namespaces = layout.expose(drive, baseline.namespaces)
    if left := allocation.unallocated_bytes(drive):
        findings.notes.append(f"{left} bytes fit in no namespace, and were not erased.")
    return namespaces


def check_reservations(drive: Drive, findings: Findings) -> None:
    for nsid in _reserved(drive):
        findings.problems.append(
            f"Namespace {nsid} has a reservation or a registered host that cannot be "
            "cleared. Clear it with 'nvme resv-release', or replace the drive."
        )


def _lift_write_protection(drive: Drive, findings: Findings) -> None:
    lifted = []
    for namespace in drive.attached():
        if namespace.write_protected:
            with contextlib.suppress(port.CommandFailed):
                drive.do.lift_write_protection(namespace.nsid)
                lifted.append(namespace.nsid)
    if lifted:
        findings.notes.append(f"Lifted the write protection of namespaces {lifted}.")
        drive.restart()  # The kernel has made their disks read-only.


def clear_reservations(drive: Drive, findings: Findings) -> None:
    for nsid in _reserved(drive):
        # One that stays may not be in our way, and is found again at the end.
        with contextlib.suppress(port.CommandFailed):
            drive.do.clear_reservations(nsid)
            findings.notes.append(f"Cleared the reservations of namespace {nsid}.")


def _reserved(drive: Drive) -> list[int]:
    def is_reserved(nsid: int) -> bool | None:
        return optional(
            lambda: logs.has_reservations(drive.do.reservation_report(nsid))
        )

    if not drive.controller().can_reserve:
        return []
    return [found.nsid for found in drive.attached() if is_reserved(found.nsid)]


def _delete_zoned(drive: Drive, baseline: Baseline, findings: Findings) -> None:
    if zoned := drive.other_command_sets():
        refusals.require_blocks(drive, zoned_too=True)
        allocation.require_room(drive, baseline.namespaces or ())
        allocation.delete(drive, [one for one in drive.attached() if one.nsid in zoned])
        findings.notes.append("Deleted zoned namespaces that the baseline lacks.")
