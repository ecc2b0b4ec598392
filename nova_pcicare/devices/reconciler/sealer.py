"""Seals a server's drives when its guest stops, and checks them before it starts."""

from __future__ import annotations

import contextlib
import dataclasses

from nova_pcicare import errors
from nova_pcicare.cleaners.base import Device, WriteCounters
from nova_pcicare.cleaners.registry import Registry
from nova_pcicare.devices.host import Refused
from nova_pcicare.devices.ledger.database import Ledger, LedgerError
from nova_pcicare.devices.reconciler.identifier import Identifier
from nova_pcicare.devices.reconciler.shield import Shield
from nova_pcicare.devices.rules import evidence, gaps, outcomes
from nova_pcicare.devices.rules.drive import Become, Drive
from nova_pcicare.devices.rules.identity import Reading


@dataclasses.dataclass
class Sealer:
    """Nova's lock on the server keeps its guest from starting meanwhile."""

    ledger: Ledger
    cleaners: Registry
    identifier: Identifier
    shield: Shield

    def after_stop(self, server_uuid: str, device: Device) -> None:
        with self.ledger.reading() as tables:
            drive = tables.get(device.address)
        if not (drive and drive.belongs_to(server_uuid, device.address)):
            return
        # Otherwise it has had a gap, which its next start judges by the old seal.
        pinned = self.identifier.read(device).pins(drive) and not drive.gap
        if pinned and not drive.seal.current and self.cleaners.counts_writes(device):
            step = outcomes.sealed(drive, self._counters(device))
            self._store(drive, step)

    def before_start(
        self, drive: Drive, device: Device, reading: Reading, rearranged: bool
    ) -> None:
        """Raise ``Refused`` unless the identified drive still has its server's data."""
        stores = self.cleaners.stores_data(device)
        gap = evidence.under_claim(
            drive, reading, not drive.present, stores, rearranged
        )
        step = Become(gaps.opened(drive, gap) if gap else drive, "")
        if step.drive.gap:
            step = gaps.closed(step.drive, self._seal_now(step.drive, device))
        sighting = drive.sighting
        if gap or drive.gap:
            sighting = dataclasses.replace(sighting, settled_in=reading.insertion)
        judged = dataclasses.replace(
            step.drive, sighting=sighting, seal=step.drive.seal.broken()
        )
        if judged != drive:
            # A seal that outlives this start is broken when its guest is seen to run.
            with contextlib.suppress(LedgerError):
                self._store(drive, Become(judged, step.note))
        if why := gaps.unconfirmed(judged):
            raise Refused(why)

    def _seal_now(self, drive: Drive, device: Device) -> WriteCounters | None:
        try:
            return self._counters(device) if drive.seal.can_tell else None
        except errors.PciCareError as error:
            # A daemon that is down must not stop a guest whose drive never left.
            if not drive.exposed:
                return None
            raise Refused(
                f"the seal of {drive.name} in slot {device.address} cannot be "
                f"read: {error}"
            ) from error

    def _counters(self, device: Device) -> WriteCounters | None:
        with self.identifier.turn(device.address), self.shield.working(device):
            return self.cleaners.write_counters(device)

    def _store(self, before: Drive, step: Become) -> None:
        """Write only what was judged here. The reconciler may have moved the drive."""
        after = step.drive
        with self.ledger.writing() as tables, tables.changing() as drives:
            for drive in drives.all():
                if drive.drive_id == before.drive_id and drive.claimed_at:
                    settled = after.sighting.settled_in
                    judged = dataclasses.replace(
                        drive,
                        sighting=dataclasses.replace(
                            drive.sighting, settled_in=settled
                        ),
                        contents=after.contents,
                        inspect=after.inspect,
                        seal=after.seal,
                        gap=None,
                    )
                    drives.update(judged, step.note)
