"""A drive's namespaces: opened up for the erase, then put back as they were."""

from __future__ import annotations

from collections.abc import Sequence
import contextlib
import dataclasses

from nova_pcicare.cleaners import base
from nova_pcicare.cleaners.nvme.drive import Drive
from nova_pcicare.hardware.nvme import pages, port

_VERSION = 1
# Drives allocate in units of their own, commonly up to this.
_GRANULE_BYTES = 1 << 30
_NO_ROOM = (
    port.Status.INSUFFICIENT_CAPACITY,
    port.Status.NO_NAMESPACE_ID_LEFT,
    port.Status.INVALID_FIELD,
)


@dataclasses.dataclass(frozen=True)
class Wanted:
    nsid: int
    blocks: int
    format: pages.LbaFormat
    shared: bool
    attached: bool


def _as_wanted(found: pages.Namespace) -> Wanted:
    return Wanted(found.nsid, found.blocks, found.format, found.shared, found.attached)


def describe(namespaces: Sequence[pages.Namespace]) -> base.Json:
    entries = [dataclasses.asdict(_as_wanted(found)) for found in namespaces]
    return {"version": _VERSION, "namespaces": entries}


def parse(baseline: base.Json) -> list[Wanted]:
    with contextlib.suppress(KeyError, TypeError):
        if baseline["version"] == _VERSION:
            return [
                Wanted(**{**entry, "format": pages.LbaFormat(**entry["format"])})
                for entry in baseline["namespaces"]
            ]
    raise _cannot_restore("this release cannot read it")


def expose(drive: Drive, whole: bool) -> list[pages.Namespace]:
    """Attach every namespace, and put unallocated capacity into one more.

    With ``whole`` no capacity may stay outside: only a sanitize reaches that.
    """
    for namespace in drive.namespaces():
        if not namespace.attached:
            drive.do.attach(namespace.nsid, True)
    if _unallocated_bytes(drive):
        _fill(drive)
    if whole and _unallocated_bytes(drive):
        # No ID is left, or the rest is too scattered for a namespace.
        _delete_all(drive)
        _fill(drive)
        left = _unallocated_bytes(drive)
        if left >= min(_GRANULE_BYTES, drive.capacity_bytes() // 100):
            raise base.DeviceUnfit(
                f"{left} bytes of the drive fit in no namespace, so only a sanitize "
                "could erase them. Allow one in [pcicare] nvme_methods, or replace "
                "the drive."
            )
    namespaces = drive.namespaces()
    if not namespaces or not all(namespace.attached for namespace in namespaces):
        raise base.CleanFailed(
            "The drive has no namespace, or will not attach one, so an erase cannot "
            "be proved. Create and attach a namespace by hand."
        )
    return namespaces


def reshape(drive: Drive, baseline: Sequence[Wanted] | None) -> None:
    """Give the drive the baseline's namespaces, all attached."""
    if baseline is None:
        _reshape_plainly(drive)
        return
    if _ids(drive.namespaces()) == _ids(baseline):
        _reformat(drive, [wanted.format for wanted in baseline])
    found = drive.namespaces()
    differs = _ids(found) != _ids(baseline) or _shapes(found) != _shapes(baseline)
    if differs and drive.controller().can_create:
        _delete_all(drive)
        for wanted in baseline:
            _create(drive, wanted.blocks, wanted.format, wanted.shared)
    # The drive picks the IDs, so a gap between them is not kept.
    if _shapes(drive.namespaces()) != _shapes(baseline):
        raise _cannot_restore("the drive's namespaces still differ from it")


def detach_as_recorded(drive: Drive, baseline: Sequence[Wanted]) -> None:
    for namespace, wanted in zip(drive.namespaces(), baseline):
        if not wanted.attached:
            drive.do.attach(namespace.nsid, False)


def _reshape_plainly(drive: Drive) -> None:
    controller = drive.controller()
    found = drive.namespaces()
    if controller.can_create and (_ids(found) != [1] or controller.unallocated_bytes):
        _delete_all(drive)
        _fill(drive)
        found = drive.namespaces()
        if not found:
            raise base.CleanFailed("The drive refused a namespace of its full size.")
    if controller.can_format:
        plain = [_plain(namespace.offered) for namespace in found]
        _reformat(drive, plain)
        if [namespace.format for namespace in drive.namespaces()] != plain:
            raise base.CleanFailed("The drive did not take a plain LBA format.")


def _reformat(drive: Drive, formats: Sequence[pages.LbaFormat]) -> None:
    controller = drive.controller()
    changes = [
        (namespace.nsid, wanted)
        for namespace, wanted in zip(drive.namespaces(), formats)
        if namespace.format != wanted
    ]
    if changes and controller.formats_all_at_once and len(set(formats)) == 1:
        changes = [(pages.BROADCAST, formats[0])]
    if controller.can_format:
        for nsid, wanted in changes:
            drive.format(nsid, wanted)


def _plain(offered: Sequence[pages.LbaFormat]) -> pages.LbaFormat:
    """Choose by the drive's own list, so that no tenant has a say."""
    if not offered:
        raise pages.BadPage("The drive offers no LBA format. Check its firmware.")
    return min(offered, key=lambda one: (one.metadata_bytes, one.block_bytes > 4096))


def _fill(drive: Drive) -> None:
    """Make one namespace of the unallocated capacity, if the drive will."""
    found = drive.namespaces()
    if found:
        # Some drives allow only one format at a time.
        chosen = found[0].format
    else:
        chosen = _plain(pages.lba_formats(drive.do.namespace(pages.BROADCAST, True)))
    free = _unallocated_bytes(drive)
    for size in (free, free - free % _GRANULE_BYTES):
        blocks = size // (chosen.block_bytes + chosen.metadata_bytes)
        try:
            if blocks:
                _create(drive, blocks, chosen, shared=False)
            return
        except port.CommandFailed as error:
            if error.status not in _NO_ROOM:
                raise


def _create(drive: Drive, blocks: int, chosen: pages.LbaFormat, shared: bool) -> None:
    drive.pause()
    nsid = drive.do.create(blocks, chosen.flbas, chosen.protection, shared)
    drive.do.attach(nsid, True)


def _delete_all(drive: Drive) -> None:
    for namespace in drive.namespaces():
        drive.pause()
        if namespace.attached:
            drive.do.attach(namespace.nsid, False)
        drive.do.delete(namespace.nsid)


def _unallocated_bytes(drive: Drive) -> int:
    controller = drive.controller()
    return controller.unallocated_bytes if controller.can_create else 0


def _ids(namespaces: Sequence[pages.Namespace | Wanted]) -> list[int]:
    return [namespace.nsid for namespace in namespaces]


def _shapes(namespaces: Sequence[pages.Namespace | Wanted]) -> list[object]:
    return [(one.blocks, one.format, one.shared) for one in namespaces]


def _cannot_restore(reason: str) -> base.DeviceUnfit:
    return base.DeviceUnfit(
        f"The recorded layout cannot be restored: {reason}. Set the drive up by "
        "hand, then run 'nova-pcicare device relearn'."
    )
