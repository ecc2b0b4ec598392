"""The states of a drive in which it must not be erased, or cannot be."""

from __future__ import annotations

from nova_pcicare.cleaners import base
from nova_pcicare.cleaners.nvme.drive import Drive, optional
from nova_pcicare.hardware.nvme import pages


def require_same_drive(found: str, expected: str | None) -> None:
    if expected is not None and found != expected:
        raise base.DeviceUnfit(
            f"The serial number changed from {expected!r} to {found!r}, so this "
            "drive was left alone. Check which drive is in the slot."
        )


def require_unlocked(drive: Drive) -> None:
    # A drive that refuses speaks other protocols. A lock would refuse our markers.
    if drive.controller().has_security and optional(
        lambda: pages.locking_is_on(drive.do.security_discovery())
    ):
        raise base.DeviceUnfit(
            "The drive is locked, or someone has enabled its Opal locking. Revert it "
            "with the PSID on its label."
        )


def require_writable(drive: Drive, warnings: list[str]) -> None:
    # Worn-out media sets the same flag, and a sanitize may still work on that.
    if pages.READ_ONLY_MEDIA in warnings:
        return
    for namespace in drive.namespaces():
        if namespace.write_protected:
            raise base.DeviceUnfit(
                f"Namespace {namespace.nsid} is write-protected. Lift that with "
                "feature 0x84 or a power cycle; if it is permanent, retire the drive."
            )


def require_blocks(drive: Drive, zoned_too: bool = False) -> None:
    for nsid, kind in drive.other_command_sets().items():
        if not (zoned_too and kind == pages.ZONED):
            names = {pages.ZONED: "zoned", pages.KEY_VALUE: "key-value"}
            raise base.DeviceUnfit(
                f"Namespace {nsid} is a {names.get(kind, f'command set {kind}')} "
                "namespace, on which the nvme cleaner cannot prove an erase. Delete "
                "it if it is a tenant's, or clean this model with cleaner_command."
            )
