"""The one way by which a server is given a device."""

from __future__ import annotations

from collections.abc import Iterable, Set
import dataclasses
from dataclasses import replace

from nova_pcicare.cleaners.base import Device
from nova_pcicare.devices.host import Refused
from nova_pcicare.devices.ledger.database import Ledger, LedgerError
from nova_pcicare.devices.reconciler.identifier import Identifier
from nova_pcicare.devices.rules import assignment, give_back, lifecycle
from nova_pcicare.devices.rules.contents import Exposure, Gap, Tenant
from nova_pcicare.devices.rules.drive import Drive
from nova_pcicare.devices.rules.identity import Match, Reading
from nova_pcicare.devices.rules.states import State


@dataclasses.dataclass
class ClaimCheck:
    ledger: Ledger
    identifier: Identifier
    #: The slots whose drives have been compared with placement.
    checked: Set[str]
    enforcing: bool

    def unavailable(self, addresses: list[str], builder: str | None) -> dict[str, str]:
        """Map each of these devices that the new guest may not have to the reason.

        ``builder`` is the project, if the claim is for a build.
        """
        if not (addresses and self.enforcing):
            return {}
        try:
            with self.ledger.reading() as tables:
                reasons = {
                    at: self._objection(tables.get(at), builder) for at in addresses
                }
        except LedgerError:
            return dict.fromkeys(addresses, "has no usable ledger")
        return {address: why for address, why in reasons.items() if why}

    def take(
        self,
        devices: Iterable[Device],
        tenant: Tenant,
        is_build: bool,
    ) -> list[Drive]:
        """Mark all of the devices in use, on disk, or none of them."""
        readings = {device.address: self.identifier.read(device) for device in devices}
        taken, builder = [], tenant.project_id if is_build else None
        try:
            with self.ledger.writing() as tables, tables.changing() as drives:
                for address, reading in readings.items():
                    drive = drives.in_slots.get(address)
                    why = self._objection(drive, builder, reading)
                    if why and self.enforcing:
                        raise Refused(f"device {address} {why}")
                    if drive:
                        note = f"claimed by server {tenant.server_uuid}"
                        if why:
                            note += f"; we would have refused, as it {why}"
                        elif drive.give_back:
                            note += ", with the data that was given back"
                        drive = self._claimed(drive, tenant, rightly=not why)
                        assignment.give(drives, drive, note)
                        taken.append(drive)
        except LedgerError as error:
            if self.enforcing:
                raise Refused("the claim cannot be written to the ledger") from error
        return taken

    def _claimed(self, drive: Drive, tenant: Tenant, rightly: bool) -> Drive:
        slot = replace(drive.slot.claimed_by(tenant.server_uuid), offered=False)
        taken = replace(
            lifecycle.claimed(drive, tenant),
            slot=slot,
            give_back=drive.give_back if rightly else None,
        )
        if not (self.enforcing and drive.seal.can_tell):
            return taken
        # The guest's start judges this gap, and then breaks the seal.
        idle = Gap(Exposure.NONE, "its host could reach it before its guest started")
        return replace(taken, gap=idle, seal=replace(taken.seal, current=True))

    def _objection(
        self, drive: Drive | None, builder: str | None, reading: Reading | None = None
    ) -> str | None:
        if drive is None or drive.address not in self.checked:
            return "has not been checked yet"
        if not drive.present:
            return "is not in its slot"
        theirs = builder is not None and builder == give_back.kept_for(drive)
        if drive.status != State.CLEAN.value and not theirs:
            return f"is {drive.status}"
        if not (drive.available or (theirs and drive.verified)):
            return "is being inspected"
        if reading and (
            reading.match(drive) is Match.OTHER
            or reading.insertion != drive.sighting.insertion
        ):
            return "may not be the drive that was cleaned"
        return None
