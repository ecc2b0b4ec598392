"""Checks, before a guest starts, that each of its slots has its own drive."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
import contextlib
import dataclasses
import json

from nova_pcicare import errors
from nova_pcicare.cleaners.base import Device
from nova_pcicare.devices.host import Host, Refused, Unreachable
from nova_pcicare.devices.ledger.database import Ledger, LedgerError
from nova_pcicare.devices.reconciler.discovery import Discovery
from nova_pcicare.devices.reconciler.identifier import Identifier
from nova_pcicare.devices.reconciler.sealer import Sealer
from nova_pcicare.devices.rules import identity
from nova_pcicare.devices.rules.drive import Drive, Drives, Sighting
from nova_pcicare.devices.rules.facts import Claim
from nova_pcicare.devices.rules.identity import Match, Reading
from nova_pcicare.devices.rules.slot import Slot
from nova_pcicare.devices.rules.states import State


@dataclasses.dataclass
class StartCheck:
    """It needs no PCI tracker, since nova resumes guests before it has one."""

    ledger: Ledger
    host: Host
    identifier: Identifier
    discovery: Discovery
    sealer: Sealer
    wake: Callable[[str], None]
    #: Has the ledger record all slots, before it returns.
    look_now: Callable[[], None]
    server_uuid: str
    #: Each of the guest's slots, with nova's claim on it if there is one.
    claims: Mapping[str, Claim | None]
    _drives: list[Drive] = dataclasses.field(default_factory=list)

    def require(self) -> None:
        """Raise ``Refused`` unless the guest may start. It must not be running."""
        expected = self._expected()
        readings = {at: self._establish(at, expected[at]) for at in expected}
        wrong = [at for at in expected if not self._is_it(expected[at], readings[at])]
        if wrong:
            for address in expected:
                self.wake(address)
            first = wrong[0]
            raise Refused(self._explain(first, expected[first], readings[first]))
        for address, drive in expected.items():
            device = self.discovery.device_at(address)
            if drive.belongs_to(self.server_uuid, address):
                self.sealer.before_start(
                    drive, device, readings[address], self._is_rearranged()
                )
            self._name(device, drive)

    def finds_drives_elsewhere(self) -> bool:
        """If any of its drives is not where it was, identify all of the host's."""
        if not (self._unclaimed() or self._misses_a_drive()):
            return False
        in_slots = {drive.address: drive for drive in self._drives if drive.present}
        for address in self.host.addresses():
            with contextlib.suppress(errors.PciCareError):
                self._identify(address, in_slots.get(address))
        return True

    def _misses_a_drive(self) -> bool:
        try:
            expected = self._expected()
        except Refused:
            return False  # The check before its start says why.
        with contextlib.suppress(errors.PciCareError):
            return not all(
                self._is_it(drive, self._identify(address, drive))
                for address, drive in expected.items()
            )
        return True

    def require_all_claimed(self) -> None:
        for drive in self._unclaimed():
            if self.host.lacks_a_device(self.server_uuid):
                raise Refused(
                    f"its claim has yet to follow {drive.name} to {drive.address}. "
                    f"See 'nova-pcicare device show {drive.address}'"
                )

    def _unclaimed(self) -> list[Drive]:
        """List its drives whose claims a crash caught between two slots."""
        with contextlib.suppress(LedgerError), self.ledger.reading() as tables:
            self._drives = tables.drives().all()
        return [
            drive
            for drive in self._drives
            if drive.state is State.IN_USE and drive.server_uuid == self.server_uuid
            if drive.present
            if drive.claimed_at is None
            or (drive.claimed_at not in self.claims and not self.discovery.checked)
        ]

    def _identify(self, address: str, expected: Drive | None) -> Reading:
        return self.identifier.establish(
            self.discovery.device_at(address), expected, if_idle=True
        )

    def after_stop(self) -> None:
        """Learn what cannot be read of its drives while the guest runs."""
        for address, drive in self._expected().items():
            device = self.discovery.device_at(address)
            self._name(device, drive)
            self.sealer.after_stop(self.server_uuid, device)

    def _name(self, device: Device, drive: Drive) -> None:
        """A drive that was in use when we first saw it has yet to give its serial."""
        if drive.serial is None:
            with contextlib.suppress(errors.PciCareError):
                if self.identifier.establish(device).serial is not None:
                    self.look_now()

    def _is_rearranged(self) -> bool:
        """The review finds this out too, but at boot a guest can start before it."""
        last_seen = {drive.address for drive in self._drives if drive.present}
        return not self.discovery.checked and last_seen != set(self.host.addresses())

    def sees_a_change(self) -> bool:
        """Say, without disturbing a running guest, if a drive may be another."""
        for address, drive in self._expected().items():
            reading = self.identifier.read(self.discovery.device_at(address))
            replugged = drive.sighting.insertion not in (None, reading.insertion)
            if reading.match(drive) is Match.OTHER or replugged:
                return True
        return False

    def _expected(self) -> dict[str, Drive]:
        if not self.claims:
            return {}
        try:
            with self.ledger.reading() as tables:
                drives = tables.drives()
            self._drives = drives.all()
            self.identifier.expect(self._drives)
            found = {at: self._expected_at(drives, at) for at in self.claims}
        except LedgerError:
            # No claim succeeds without a ledger, so nova's are all older.
            found = {at: self._by_novas_row(at, None) for at in self.claims}
        return {address: drive for address, drive in found.items() if drive}

    def _expected_at(self, drives: Drives, address: str) -> Drive | None:
        if drive := drives.of_server(self.server_uuid, address):
            return drive
        in_slot = drives.in_slots.get(address)
        if in_slot and in_slot.state is State.UNMANAGED:
            return None
        if in_slot and address in self.discovery.checked:
            raise Refused(
                in_slot.slot.wrong_drive
                or f"device {address} was not given to this server"
            )
        return self._by_novas_row(address, in_slot)

    def _by_novas_row(self, address: str, in_slot: Drive | None) -> Drive | None:
        """Expect what the ledger will, once it has adopted the claim."""
        claim = self.claims[address]
        if claim is None or claim.server_uuid != self.server_uuid:
            if address in self.discovery.recorded:
                raise Refused(f"device {address} is not this server's")
            return None
        if claim.serial is not None:
            seen = Sighting(claim.insertion)
            return Drive(Slot(address), serial=claim.serial, sighting=seen)
        if in_slot and in_slot.displaced:
            raise Refused(identity.misplaced(address, None, None))
        return in_slot if in_slot and in_slot.present else None

    def _establish(self, address: str, expected: Drive) -> Reading:
        try:
            device = self.discovery.device_at(address)
            return self.identifier.establish(device, expected)
        except errors.PciCareError as error:
            self.wake(address)
            raise Refused(
                f"slot {address} should hold {expected.name}, but what is in it "
                f"cannot be read: {error}"
            ) from error

    def _is_it(self, expected: Drive, reading: Reading) -> bool:
        if not reading.present:
            return False
        others = [
            drive for drive in self._drives if drive.drive_id != expected.drive_id
        ]
        if reading.pins(expected):
            return reading.match(expected) is Match.SAME
        namesakes = [d for d in others if d.serial == reading.serial is not None]
        if expected.serial is None:
            return reading.final and not (namesakes or reading.rules_out(expected))
        replugged = expected.sighting.insertion is not None or expected.sighting.doubt
        if replugged and reading.insertion and (namesakes or self._has_twin(expected)):
            return False
        return reading.match(expected) is Match.SAME

    def _has_twin(self, expected: Drive) -> bool:
        """Ask each slot in which the ledger knows of no drive with another name."""
        others = (d for d in self._drives if d.serial not in (None, expected.serial))
        named = {drive.address for drive in others if drive.present}
        home = expected.claimed_at or expected.address
        for address in set(self.host.addresses()) - named - {home}:
            with contextlib.suppress(errors.PciCareError):
                if self._identify(address, None).serial == expected.serial:
                    return True
        return False

    def _explain(self, address: str, expected: Drive, reading: Reading) -> str:
        match = reading.match(expected)
        if match is Match.SAME and reading.identifiable:
            return identity.in_doubt(expected, "several drives have its serial number")
        if match is Match.UNKNOWN and reading.identifiable and reading.serial is None:
            return identity.in_doubt(expected, "its serial number cannot be read")
        others = set(self.host.addresses()) - {address}
        now_at = self._find(expected, others)
        unlisted = None if now_at else self._outside_device_spec(expected)
        return unlisted or identity.misplaced(address, expected, now_at)

    def _outside_device_spec(self, expected: Drive) -> str | None:
        with contextlib.suppress(Unreachable):
            for address in self.host.other_addresses() if expected.serial else ():
                device = self.host.device_at(address)
                if self.identifier.read(device).serial == expected.serial:
                    spec = {
                        "address": address,
                        "vendor_id": device.vendor_id,
                        "product_id": device.product_id,
                        "resource_class": expected.slot.resource_class,
                        "one_time_use": "true",
                    }
                    line = json.dumps({key: spec[key] for key in spec if spec[key]})
                    return (
                        f"{expected.name} is now in {address}. Add this line to [pci] "
                        f"and restart nova-compute: device_spec = {line}"
                    )
        return None

    def _find(self, expected: Drive, addresses: Collection[str]) -> str | None:
        try:
            domains = self.host.domains()
        except Unreachable:
            return None
        for address in sorted(addresses) if expected.serial else ():
            with contextlib.suppress(errors.PciCareError):
                device, domain = self.discovery.device_at(address), domains.get(address)
                known = next((d for d in self._drives if d.address == address), None)
                if domain and domain.running and domain.uuid != self.server_uuid:
                    reading = self.identifier.read(device)
                else:
                    reading = self.identifier.establish(device, known)
                if reading.serial == expected.serial or reading.pins(expected):
                    self.wake(address)
                    return address
        return None
