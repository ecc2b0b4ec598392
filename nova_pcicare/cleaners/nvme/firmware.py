"""A drive's firmware: the running revision, and the one in every slot."""

from __future__ import annotations

from collections.abc import Collection
import contextlib
import dataclasses

from nova_pcicare.cleaners.nvme.drive import Drive, optional
from nova_pcicare.cleaners.nvme.findings import Findings, withheld
from nova_pcicare.hardware.nvme import logs, port

_CURE = (
    "If you installed that, add it to [pcicare] nvme_allowed_firmware or run "
    "'nova-pcicare device relearn'. Otherwise do not trust the drive."
)


@dataclasses.dataclass(frozen=True)
class Firmware:
    running: str
    slots: logs.FirmwareSlots | None


def read(drive: Drive) -> Firmware:
    slots = optional(lambda: logs.FirmwareSlots.decode(drive.do.firmware_log()))
    return Firmware(drive.controller().firmware, slots)


def restore(
    drive: Drive, recorded: Firmware, allowed: Collection[str], findings: Findings
) -> Firmware | None:
    """Return the drive's firmware if it is the operator's, or can be made so."""
    found = read(drive)
    if found == recorded:
        return found
    good = {name.lower() for name in (*allowed, *_operators(recorded))} - {""}
    if recorded.slots and not found.slots:
        findings.problems.append(withheld("its firmware slots"))
        return None
    # An image that we do not know may be the operator's update, which must not be
    # rolled back. No standard command removes one.
    changes = _loaded(recorded, found, good)
    if not changes and (slot := _slot_to_select(recorded, found, good)):
        _select(drive, slot, reset=found.running.lower() not in good)
        found = read(drive)
        if found.running.lower() not in good or _slot_to_select(recorded, found, good):
            findings.problems.append(
                f"Another firmware slot was selected, and the drive has not gone back "
                f"to slot {slot}: it runs {found.running!r}. Power-cycle the host."
            )
            return None
        findings.notes.append(f"Selected firmware slot {slot} again.")
    if found.running.lower() not in good:
        changes.insert(0, f"it runs {found.running!r} and not {recorded.running!r}")
    if changes:
        findings.problems.append(f"The firmware changed: {'; '.join(changes)}. {_CURE}")
        return None
    if found.running != recorded.running:
        findings.notes.append(f"The firmware is now the allowed {found.running!r}.")
    return found


def _operators(recorded: Firmware) -> list[str]:
    """Name what the operator meant the drive to run, now or after a reset."""
    slots = recorded.slots
    chosen = (slots.active, slots.after_reset) if slots else ()
    return [recorded.running, *(slots.revision(slot) for slot in chosen if slots)]


def _loaded(recorded: Firmware, found: Firmware, good: Collection[str]) -> list[str]:
    if not (recorded.slots and found.slots):
        return []
    return [
        f"slot {slot} has {now!r} and not {recorded.slots.revision(slot)!r}"
        for slot, now in enumerate(found.slots.revisions, 1)
        if now != recorded.slots.revision(slot) and now.lower() not in good
    ]


def _slot_to_select(recorded: Firmware, found: Firmware, good: Collection[str]) -> int:
    """Return a slot with good firmware, if another is running or staged."""
    before, now = recorded.slots, found.slots
    if not (before and now):
        return 0

    def is_good(slot: int) -> bool:
        unchanged = now.revision(slot) == before.revision(slot)
        recorded_choice = slot in (before.active, before.after_reset) and unchanged
        return recorded_choice or now.revision(slot).lower() in good

    if is_good(now.active) and is_good(now.after_reset):
        return 0
    return next(filter(is_good, (now.active, before.after_reset, before.active)), 0)


def _select(drive: Drive, slot: int, reset: bool) -> None:
    # Several statuses say that it worked and needs a reset. The log shows which.
    with contextlib.suppress(port.CommandFailed):
        drive.do.select_firmware(slot)
    if reset:
        drive.restart()
