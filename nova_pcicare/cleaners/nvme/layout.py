"""A drive's namespaces: opened up for the erase, then put back as they were."""

from __future__ import annotations

from collections.abc import Sequence
import contextlib
import dataclasses

from nova_pcicare.cleaners import base
from nova_pcicare.cleaners.nvme import allocation, attachments
from nova_pcicare.cleaners.nvme.baseline import Wanted, cannot_restore
from nova_pcicare.cleaners.nvme.drive import Drive
from nova_pcicare.hardware.nvme import pages, port


def attach_all(drive: Drive, required: bool = True) -> None:
    for namespace in drive.namespaces():
        if not namespace.attached:
            with contextlib.suppress(*(() if required else (port.CommandFailed,))):
                attachments.take_back(drive, namespace)


def expose_what_we_can(drive: Drive) -> list[pages.Namespace]:
    """Make room for markers. A sanitize itself needs no namespace."""
    allocation.fill(drive)
    return drive.attached()


def expose(drive: Drive, baseline: Sequence[Wanted] | None) -> list[pages.Namespace]:
    """Put all capacity into namespaces, since a deleted one may have left data."""
    as_large_as_can_be = baseline is not None and (
        any(wanted.is_short for wanted in baseline) and is_met(drive, baseline)
    )
    refusal = allocation.fill(drive)
    left = allocation.unallocated_bytes(drive)
    too_little = left < allocation.remainder_limit(drive)
    out_of_ids = refusal is not None and (
        refusal.status == port.Status.NO_NAMESPACE_ID_LEFT
        or len(drive.namespaces()) >= drive.controller().nn
    )
    # With an ID to spare, a refusal shows that deleted ones might not come back.
    if left and out_of_ids and not (too_little and as_large_as_can_be):
        allocation.require_room(drive, baseline or ())
        allocation.delete(drive, drive.namespaces())
        refusal = allocation.fill(drive)
        left = allocation.unallocated_bytes(drive)
    if left and left >= allocation.remainder_limit(drive):
        if refusal and refusal.status == port.Status.PROHIBITED_BY_LOCKDOWN:
            raise refusal
        raise base.DeviceUnfit(
            f"{left} bytes of the drive fit in no namespace, so only a sanitize could "
            f"erase them. {refusal.problem + ' ' if refusal else ''}Allow a sanitize "
            "in [pcicare] nvme_methods, or replace the drive."
        )
    namespaces = drive.namespaces()
    if not namespaces or not all(namespace.attached for namespace in namespaces):
        raise no_namespace()
    return namespaces


def no_namespace() -> base.CleanFailed:
    return base.CleanFailed(
        "The drive has no namespace, or will not attach one, so an erase cannot "
        "be proved. Create and attach a namespace by hand."
    )


def is_met(drive: Drive, baseline: Sequence[Wanted]) -> bool:
    found = drive.namespaces()
    return len(found) == len(baseline) == _matching(found, baseline)


def reshape(drive: Drive, baseline: Sequence[Wanted] | None) -> Sequence[Wanted]:
    """Give the drive the baseline's namespaces, all attached, and return them."""
    attach_all(drive)
    if baseline is None:
        _reshape_plainly(drive)
        return [Wanted.like(found) for found in drive.namespaces()]
    if is_met(drive, baseline):
        return baseline
    can_create = drive.controller().can_create
    if can_create:
        allocation.require_room(drive, baseline)
        found = drive.namespaces()
        if _matching(found, baseline) == len(baseline):
            allocation.delete(drive, found[len(baseline) :])
            return baseline
    _reformat_in_place(drive, baseline, can_create)
    if is_met(drive, baseline):
        return baseline
    if can_create:
        return _recreate(drive, baseline)
    raise cannot_restore("the drive's namespaces differ, and it cannot create any")


def _matching(found: Sequence[pages.Namespace], baseline: Sequence[Wanted]) -> int:
    """Count the namespaces, from the first on, that are as recorded."""
    count = 0
    for wanted in baseline[: len(found)]:
        if not wanted.is_met_by(found[count]):
            break
        count += 1
    return count


def _reformat_in_place(
    drive: Drive, baseline: Sequence[Wanted], can_create: bool
) -> None:
    """A format keeps a namespace's ID, GUID and factory size, so it comes first."""
    found = drive.namespaces()
    if len(found) < len(baseline) or not all(
        wanted.has_id_of(found[index]) for index, wanted in enumerate(baseline)
    ):
        return
    if can_create:
        allocation.delete(drive, found[len(baseline) :])
    elif len(found) > len(baseline):
        return
    with contextlib.suppress(*((port.CommandFailed,) if can_create else ())):
        reformat(drive, [wanted.format for wanted in baseline])


def _recreate(drive: Drive, baseline: Sequence[Wanted]) -> list[Wanted]:
    found = drive.namespaces()
    kept = _matching(found, baseline)
    if kept and found[kept - 1].nsid != kept:
        kept = 0  # The drive would fill the gap in the IDs, and change the order.
    allocation.delete(drive, found[kept:])
    try:
        for wanted in baseline[kept:]:
            allocation.remake(drive, wanted)
    except port.CommandFailed as error:
        allocation.fill(drive)  # Better another layout than none.
        if error.status == port.Status.PROHIBITED_BY_LOCKDOWN:
            raise
        raise cannot_restore(error.problem.rstrip(".")) from error
    found = drive.namespaces()
    if len(found) != len(baseline) or not all(
        allocation.is_nearly(drive, wanted, found[index])
        for index, wanted in enumerate(baseline)
    ):
        raise cannot_restore("the drive's namespaces still differ from it")
    return [_as_remade(wanted, found[index]) for index, wanted in enumerate(baseline)]


def _as_remade(wanted: Wanted, found: pages.Namespace) -> Wanted:
    exact = (found.nsid, found.blocks) == (wanted.nsid, wanted.blocks)
    remade = None if exact else (found.nsid, found.blocks)
    return dataclasses.replace(wanted, remade=remade)


def _reshape_plainly(drive: Drive) -> None:
    controller = drive.controller()
    found = drive.namespaces()
    if controller.can_create and not _is_whole(drive, found):
        if not allocation.refuses_to_create(drive):
            allocation.delete(drive, drive.namespaces())
            allocation.fill(drive)
        found = drive.namespaces()
        if not found:
            raise base.CleanFailed(
                "The drive refused a namespace of its full size. Create one by hand, "
                "then run 'nova-pcicare device relearn'."
            )
    if controller.can_format:
        plain = [allocation.plain_format(namespace.offered) for namespace in found]
        reformat(drive, plain)
        if [namespace.format for namespace in drive.namespaces()] != plain:
            raise base.CleanFailed(
                "The drive did not take a plain LBA format. Format it by hand, then "
                "run 'nova-pcicare device relearn'."
            )


def _is_whole(drive: Drive, found: Sequence[pages.Namespace]) -> bool:
    left = allocation.unallocated_bytes(drive)
    alone = [namespace.nsid for namespace in found] == [1]
    return alone and left <= allocation.remainder_limit(drive)


def reformat(drive: Drive, formats: Sequence[pages.LbaFormat]) -> None:
    controller = drive.controller()
    changes = [
        (namespace.nsid, formats[index])
        for index, namespace in enumerate(drive.namespaces()[: len(formats)])
        if namespace.format != formats[index]
    ]
    if changes and controller.formats_all_at_once and len(set(formats)) == 1:
        changes = [(pages.BROADCAST, formats[0])]
    if controller.can_format:
        for nsid, wanted in changes:
            drive.format(nsid, wanted)
