"""Reads a drive's whole baseline, changing nothing."""

from __future__ import annotations

from nova_pcicare.cleaners.nvme import attachments, health, lasting_state
from nova_pcicare.cleaners.nvme.baseline import Baseline, Offers, Wanted
from nova_pcicare.cleaners.nvme.drive import Drive, optional
from nova_pcicare.cleaners.nvme.settings import Settings


def take(drive: Drive, options: Settings) -> Baseline:
    namespaces = drive.namespaces()
    protected = any(found.write_protected for found in namespaces)
    return Baseline(
        namespaces=[Wanted.like(found) for found in namespaces],
        attachments=optional(lambda: attachments.read(drive, namespaces)),
        ordinary=not (protected or drive.other_command_sets()),
        state=lasting_state.read(drive, options),
        health=optional(lambda: health.read(drive)),
        offers=Offers.of(drive.controller(), namespaces),
    )
