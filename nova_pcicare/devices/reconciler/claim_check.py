"""The one way by which a server is given a device."""

from __future__ import annotations

from collections.abc import Iterable, Set
import dataclasses

from nova_pcicare.cleaners.base import Device
from nova_pcicare.devices.host import Refused
from nova_pcicare.devices.ledger.database import Ledger, LedgerError
from nova_pcicare.devices.reconciler.identifier import Identifier
from nova_pcicare.devices.rules import assignment
from nova_pcicare.devices.rules.identity import Match, Reading
from nova_pcicare.devices.rules.record import Record
from nova_pcicare.devices.rules.states import State


@dataclasses.dataclass
class ClaimCheck:
    ledger: Ledger
    identifier: Identifier
    #: The slots whose records have been compared with placement.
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
        server_uuid: str,
        project_id: str | None,
        after_migration: int | None,
        is_build: bool,
    ) -> list[Record]:
        """Mark all of the devices in use, on disk, or none of them."""
        readings = {device.address: self.identifier.read(device) for device in devices}
        taken, builder = [], project_id if is_build else None
        try:
            with self.ledger.writing() as tables, tables.changing() as drives:
                for address, reading in readings.items():
                    record = drives.in_slots.get(address)
                    why = self._objection(record, builder, reading)
                    if why and self.enforcing:
                        raise Refused(f"device {address} {why}")
                    if record:
                        note = f"claimed by server {server_uuid}"
                        if why:
                            note += f"; we would have refused, as it {why}"
                        elif record.kept_for:
                            note += ", with the data that was given back"
                        record = record.claimed_by(server_uuid).taken(
                            server_uuid,
                            project_id,
                            after_migration=after_migration,
                            given_back=None if why else record.given_back,
                        )
                        assignment.give(drives, record, note)
                        taken.append(record)
        except LedgerError as error:
            if self.enforcing:
                raise Refused("the claim cannot be written to the ledger") from error
        return taken

    def _objection(
        self, record: Record | None, builder: str | None, reading: Reading | None = None
    ) -> str | None:
        if record is None or record.address not in self.checked:
            return "has not been checked yet"
        if not record.present:
            return "is not in its slot"
        theirs = builder is not None and builder == record.kept_for
        if record.status != State.CLEAN.value and not theirs:
            return f"is {record.status}"
        if not record.verified:
            return "is being inspected"
        if reading and (
            reading.match(record) is Match.OTHER
            or reading.insertion != record.insertion
        ):
            return "may not be the drive that was cleaned"
        return None
