"""Creates and deletes namespaces, on drives that allocate in units of their own."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
import itertools

from nova_pcicare.cleaners.nvme.baseline import Wanted, cannot_restore
from nova_pcicare.cleaners.nvme.drive import Drive
from nova_pcicare.hardware.nvme import pages, port

# Drives answer a size that they cannot allocate with any of these.
_NO_ROOM = (
    port.Status.INSUFFICIENT_CAPACITY,
    port.Status.INVALID_FIELD,
    port.Status.INVALID_FORMAT,
)
_LARGEST_UNIT_BYTES = 1 << 30
_MOST_FILLERS = 16


def unallocated_bytes(drive: Drive) -> int:
    controller = drive.controller()
    return controller.unallocated_bytes if controller.can_create else 0


def remainder_limit(drive: Drive) -> int:
    """Return how much capacity may be too little for a namespace."""
    return min(_LARGEST_UNIT_BYTES, drive.capacity_bytes() // 100)


def plain_format(offered: Sequence[pages.LbaFormat]) -> pages.LbaFormat:
    """Choose by the drive's own list, so that no tenant has a say."""
    if not offered:
        raise pages.BadPage("The drive offers no LBA format. Check its firmware.")
    return min(offered, key=lambda one: (one.metadata_bytes, one.block_bytes > 4096))


def fill(drive: Drive) -> port.CommandFailed | None:
    """Put the unallocated capacity into namespaces. Return why any is left."""
    for _ in range(_MOST_FILLERS):
        free = unallocated_bytes(drive)
        if not free:
            break
        found = drive.namespaces()
        # Some drives allow only one format at a time.
        chosen = found[0].format if found else plain_format(offered(drive))
        blocks = free // (chosen.block_bytes + chosen.metadata_bytes)
        # Scattered capacity may take only smaller ones.
        halves = (blocks >> shift for shift in range(1, 7))
        sizes = itertools.chain(_just_below(blocks, blocks // 2, chosen), halves)
        try:
            create(drive, sizes, chosen, shared=False)
        except port.CommandFailed as error:
            return error
    return None


def refuses_to_create(drive: Drive) -> bool:
    """Try, if there is room to. A refusal shows that nothing deleted would return."""
    before = len(drive.namespaces())
    room = unallocated_bytes(drive) > remainder_limit(drive)
    if not room or before >= drive.controller().nn:
        return False
    return fill(drive) is not None and len(drive.namespaces()) == before


def remake(drive: Drive, wanted: Wanted) -> int:
    """Create a namespace whole or nearly so, attach it, and return its ID."""
    spare = _shortfall(drive, wanted) // wanted.format.block_bytes
    sizes = _just_below(wanted.blocks, spare, wanted.format)
    return create(drive, sizes, wanted.format, wanted.shared)


def is_nearly(drive: Drive, wanted: Wanted, found: pages.Namespace) -> bool:
    close = abs(found.size_bytes - wanted.size_bytes) <= _shortfall(drive, wanted)
    return close and (found.format, found.shared) == (wanted.format, wanted.shared)


def require_room(drive: Drive, layout: Sequence[Wanted]) -> None:
    """Refuse, before anything is deleted, a layout that the drive cannot have."""
    controller = drive.controller()
    needed = sum(wanted.size_bytes for wanted in layout)
    if needed > controller.total_bytes + controller.total_bytes // 100:
        raise cannot_restore(
            f"it needs {needed} bytes, and the drive has {controller.total_bytes}"
        )
    if len(layout) > controller.nn:
        raise cannot_restore(f"the drive allows only {controller.nn} namespaces")
    sizes = {(one.index, one.block_bytes, one.metadata_bytes) for one in offered(drive)}
    for one in (wanted.format for wanted in layout):
        if (one.index, one.block_bytes, one.metadata_bytes) not in sizes:
            raise cannot_restore(f"the drive no longer offers LBA format {one.index}")


def delete(drive: Drive, namespaces: Iterable[pages.Namespace]) -> None:
    for namespace in namespaces:
        drive.pause()
        if namespace.attached:
            drive.do.attach(namespace.nsid, False)
        try:
            drive.do.delete(namespace.nsid)
        except port.CommandFailed:
            if namespace.attached:
                drive.do.attach(namespace.nsid, True)
            raise


def offered(drive: Drive) -> Sequence[pages.LbaFormat]:
    for namespace in drive.namespaces():
        return namespace.offered
    return pages.lba_formats(drive.do.namespace(pages.BROADCAST, True))


def _shortfall(drive: Drive, wanted: Wanted) -> int:
    return min(drive.capacity_bytes() // 100, wanted.size_bytes // 2)


def _just_below(blocks: int, spare: int, chosen: pages.LbaFormat) -> list[int]:
    """List sizes to try, largest first, down to ``spare`` blocks below this one."""
    finest = min(blocks >> 10, (1 << 20) // chosen.block_bytes).bit_length()
    units = [1 << shift for shift in range(max(finest - 1, 0), blocks.bit_length())]
    # A multiple of the drive's unit if that is a power of two, and else a margin.
    sizes = {blocks, *(blocks - cut for unit in units for cut in (blocks % unit, unit))}
    return sorted((size for size in sizes if size >= blocks - spare), reverse=True)


def create(
    drive: Drive, sizes: Iterable[int], chosen: pages.LbaFormat, shared: bool
) -> int:
    refusal = port.CommandFailed("to create a namespace", _NO_ROOM[0])
    for blocks in filter(None, sizes):
        drive.pause()
        try:
            nsid = drive.do.create(blocks, chosen.flbas, chosen.protection, shared)
        except port.CommandFailed as error:
            if error.status not in _NO_ROOM:
                raise
            refusal = error
        else:
            drive.do.attach(nsid, True)
            return nsid
    raise refusal
