"""The one way by which a device reaches a guest."""

from collections.abc import Iterable
import dataclasses

from nova_pcicare import errors
from nova_pcicare.cleaners.base import Device
from nova_pcicare.devices.book import Book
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
        self, devices: Iterable[Device], server_uuid: str, project_id: str | None
    ) -> None:
        """Mark all of the devices in use, on disk, or none of them."""
        managed = self._managed(devices)
        if not managed:
            return
        enforcing = not self.register.policy.observe_only
        serials = [self.register.roster.identify(device) for device in managed]
        try:
            with self.register.ledger.writing() as book:
                for device, serial in zip(managed, serials, strict=True):
                    why = self._objection(book, device, serial)
                    if why and enforcing:
                        raise Refused(f"device {device.address} {why}")
                    if record := book.get(device.address):
                        note = f"claimed by server {server_uuid}"
                        if why:
                            note += f"; we would have refused, as it {why}"
                        book.put(record.taken(server_uuid, project_id), note)
        except LedgerError as error:
            if enforcing:
                raise Refused("the claim cannot be written to the ledger") from error

    def confirm(self, devices: Iterable[Device], server_uuid: str) -> None:
        """Raise unless the devices are this server's. May raise ``LedgerError``."""
        managed = self._managed(devices)
        if not managed or self.register.policy.observe_only:
            return
        with self.register.ledger.reading() as book:
            for device in managed:
                record = book.get(device.address)
                if record is None:
                    raise LedgerError(f"The ledger has lost device {device.address}.")
                if (record.state, record.server_uuid) != (State.IN_USE, server_uuid):
                    raise Refused(
                        f"device {device.address} was not given to this server"
                    )

    def _managed(self, devices: Iterable[Device]) -> list[Device]:
        return [device for device in devices if self.register.roster.name_for(device)]

    def _objection(
        self, book: Book, device: Device, serial: str | None = None
    ) -> str | None:
        record = book.get(device.address)
        if record is None or device.address not in self.register.vetted:
            return "has not been checked yet"
        if record.state is not State.CLEAN:
            return f"is {record.state.value}"
        if not record.available:
            return "is being inspected"
        if serial and record.serial not in (None, serial):
            return "is not the drive that was cleaned"
        return None
