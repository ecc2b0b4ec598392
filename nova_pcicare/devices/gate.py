"""The one way by which a server is given a device."""

from collections.abc import Iterable
import dataclasses

from nova_pcicare import errors
from nova_pcicare.cleaners.base import Device
from nova_pcicare.devices import assignment
from nova_pcicare.devices.book import Book
from nova_pcicare.devices.host import Claim
from nova_pcicare.devices.identifier import Match, Reading
from nova_pcicare.devices.ledger import LedgerError
from nova_pcicare.devices.register import Register
from nova_pcicare.devices.states import State


class Refused(errors.PciCareError):
    """A server may not have a device."""


@dataclasses.dataclass
class Gate:
    register: Register

    def unavailable(self, devices: Iterable[Device]) -> dict[str, str]:
        """Map each of these devices that no new guest may have to the reason."""
        managed = self._managed(devices)
        if not managed or self.register.policy.observe_only:
            return {}
        try:
            with self.register.ledger.reading() as book:
                reasons = {
                    device.address: self._objection(book, device) for device in managed
                }
        except LedgerError:
            reasons = {device.address: "has no usable ledger" for device in managed}
        return {address: why for address, why in reasons.items() if why}

    def take(
        self,
        devices: Iterable[Device],
        server_uuid: str,
        project_id: str | None,
        after_migration: int | None = None,
    ) -> None:
        """Mark all of the devices in use, on disk, or none of them."""
        managed = self._managed(devices)
        if not managed:
            return
        enforcing = not self.register.policy.observe_only
        readings = [self.register.identifier.read(device) for device in managed]
        taken = []
        try:
            with self.register.ledger.writing() as book:
                for device, reading in zip(managed, readings, strict=True):
                    why = self._objection(book, device, reading)
                    if why and enforcing:
                        raise Refused(f"device {device.address} {why}")
                    if record := book.get(device.address):
                        note = f"claimed by server {server_uuid}"
                        if why:
                            note += f"; we would have refused, as it {why}"
                        record = record.claimed_by(server_uuid).taken(
                            server_uuid, project_id, after_migration=after_migration
                        )
                        assignment.give(book, record, note)
                        taken.append(record)
        except LedgerError as error:
            if enforcing:
                raise Refused("the claim cannot be written to the ledger") from error
        for record in taken:
            claim = Claim(server_uuid, record.serial, record.insertion)
            self.register.host.note_claim(record.address, claim)

    def _managed(self, devices: Iterable[Device]) -> list[Device]:
        return [device for device in devices if self.register.roster.name_for(device)]

    def _objection(
        self, book: Book, device: Device, reading: Reading | None = None
    ) -> str | None:
        record = book.get(device.address)
        if record is None or device.address not in self.register.vetted:
            return "has not been checked yet"
        if not record.present:
            return "is not in its slot"
        if record.state is not State.CLEAN:
            return f"is {record.state.value}"
        if not record.available:
            return "is being inspected"
        if reading and (
            reading.match(record) is Match.OTHER
            or reading.insertion != record.insertion
        ):
            return "may not be the drive that was cleaned"
        return None
