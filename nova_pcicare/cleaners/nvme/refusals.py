"""The states of a drive in which it must not be erased, or cannot be."""

from __future__ import annotations

from nova_pcicare.cleaners import base
from nova_pcicare.cleaners.nvme.drive import Drive
from nova_pcicare.hardware.nvme import pages, port


def require_same_drive(found: str, expected: str | None) -> None:
    if expected is not None and found != expected:
        raise base.DeviceUnfit(
            f"The serial number changed from {expected!r} to {found!r}, so this "
            "drive was left alone. Check which drive is in the slot."
        )


def require_own_subsystem(drive: Drive) -> None:
    """Sanitize and format can reach what other controllers of the drive serve."""
    relative = drive.do.relative()
    if relative:
        raise _shared(f"the PCI function {relative}")
    controller = drive.controller()
    if not controller.may_share_subsystem:
        return
    harmless = {controller.controller_id} | _offline_secondaries(drive)
    for namespace in drive.namespaces():
        if controller.can_attach:
            users = pages.controller_ids(drive.do.controllers_of(namespace.nsid))
            for other in sorted(users - harmless):
                raise _shared(
                    f"controller {other}, which has namespace {namespace.nsid}"
                )
        elif namespace.shared:
            raise base.DeviceUnfit(
                f"Namespace {namespace.nsid} can be shared, and the drive cannot say "
                "whether its subsystem serves another guest or host. Clean it with "
                "cleaner_command."
            )


def require_unlocked(drive: Drive, warnings: list[str]) -> None:
    if drive.controller().has_security and _locking_is_on(drive):
        raise base.DeviceUnfit(
            "The drive is locked, or someone has enabled its Opal locking. Revert it "
            "with the PSID on its label."
        )
    # Worn-out media sets the same flag, and a sanitize may still work on that.
    if pages.READ_ONLY_MEDIA in warnings:
        return
    for namespace in drive.namespaces():
        if namespace.write_protected:
            raise base.DeviceUnfit(
                f"Namespace {namespace.nsid} is write-protected. Lift that with "
                "feature 0x84 or a power cycle; if it is permanent, retire the drive."
            )


def _shared(sharer: str) -> base.DeviceBusy:
    return base.DeviceBusy(
        f"The drive's subsystem also serves {sharer}. An erase could reach another "
        "guest's or the host's data there: give the whole drive to one PCI function."
    )


def _offline_secondaries(drive: Drive) -> set[int]:
    try:
        return pages.offline_secondary_ids(drive.do.secondary_controllers())
    except port.CommandFailed:
        return set()  # It has no virtual functions.


def _locking_is_on(drive: Drive) -> bool:
    try:
        return pages.locking_is_on(drive.do.security_discovery())
    except port.CommandFailed:
        return False  # It speaks other protocols. A lock would refuse our markers.
