"""Runs one erase method on namespaces that carry markers."""

from __future__ import annotations

from collections.abc import Callable

from nova_pcicare.cleaners.nvme import methods, sanitize
from nova_pcicare.cleaners.nvme.drive import Drive
from nova_pcicare.cleaners.nvme.verification import Markers
from nova_pcicare.hardware.nvme import pages, port


def run(
    drive: Drive,
    method: methods.Method,
    markers: Markers,
    progress: Callable[[float], None],
) -> pages.SanitizeLog | None:
    """Return the drive's log if the method is a sanitize."""
    try:
        if method.sanitize_action:
            action = method.sanitize_action
            return sanitize.run(drive, action, progress, markers.any_survives)
        if method.format_erase:
            _format(drive, method, markers, progress)
        else:
            for nsid, first, count in drive.slices(markers.namespaces, progress):
                drive.do.zero(nsid, first, count, method is methods.WRITE_ZEROES)
    except port.CommandFailed as error:
        cure = (
            f"If this model refuses {method.name}, as some do while the host's "
            "firmware sets Block SID, take it out of [pcicare] nvme_methods."
        )
        raise port.CommandFailed(error.command, error.status, cure) from error
    return None


def _format(
    drive: Drive,
    method: methods.Method,
    markers: Markers,
    progress: Callable[[float], None],
) -> None:
    # Each keeps its format for now, so that the markers stay where they are.
    targets = [(namespace.nsid, namespace.format) for namespace in markers.namespaces]
    formats = {current for _, current in targets}
    if drive.controller().formats_all_at_once and len(formats) == 1:
        targets = [(pages.BROADCAST, formats.pop())]
    for done, (nsid, current) in enumerate(targets, 1):
        drive.format(nsid, current, method.format_erase)
        progress(done / len(targets))
