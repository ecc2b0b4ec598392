"""Keeps the ledger in step with the devices that nova lists.

Everything here runs under the host's lock, so no claim can come between what
is seen and what is recorded.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
import dataclasses
import os

from oslo_log import log as logging

from nova_pcicare.cleaners.base import Device
from nova_pcicare.cleaners.registry import Registry
from nova_pcicare.devices import traits
from nova_pcicare.devices.host import Host, Unreachable
from nova_pcicare.devices.ledger.database import Ledger, LedgerError
from nova_pcicare.devices.nicety import Nicety
from nova_pcicare.devices.reconciler import renamed_host
from nova_pcicare.devices.reconciler.identifier import Identifier
from nova_pcicare.devices.rules import reservations
from nova_pcicare.devices.rules.drive import Become, Drive
from nova_pcicare.devices.rules.facts import Claim, Domain, Listing
from nova_pcicare.devices.rules.identity import Reading
from nova_pcicare.devices.rules.review import Review
from nova_pcicare.devices.rules.settings import Settings
from nova_pcicare.devices.rules.states import State

LOG = logging.getLogger(__name__)

#: The answer to a request that was left in placement, should it be sent again.
_ENTERED = {"effects": [], "service_running": True}


@dataclasses.dataclass
class Discovery:
    ledger: Ledger
    host: Host
    cleaners: Registry
    identifier: Identifier
    settings: Settings
    wake: Callable[[str], None]

    def __post_init__(self) -> None:
        #: Slots whose drives in this ledger file have been compared with placement.
        self.checked: set[str] = set()
        #: What was last recorded of each listed slot.
        self.recorded: dict[str, tuple[Listing, Reading]] = {}
        #: The server of each device in use.
        self.owners: dict[str, str | None] = {}
        #: Free slots that we reserved while the ledger could not be used.
        self.reserved_without_ledger: set[str] = set()
        self.paused = False
        self.awaited: frozenset[str] = frozenset()
        #: How many drives have left with data.
        self.unaccounted = 0
        self.ledger.own(on_replaced=self._check_again)

    def _check_again(self) -> None:
        self.checked.clear()
        for address in self.recorded:
            self.wake(address)

    def device_at(self, address: str) -> Device:
        listed = self.recorded.get(address)
        return listed[0].device if listed else self.host.device_at(address)

    def update_one(self, listing: Listing) -> Drive:
        """Record one slot afresh, and all of them if its drive may be another."""
        address = listing.device.address
        reading = self.identifier.read(listing.device)
        with self.ledger.writing() as tables:
            # Inside, because opening the file is what notices that it was replaced.
            if address in self.checked and (drive := tables.get(address)):
                earlier, read_earlier = self.recorded[address]
                same = (earlier.claim, read_earlier) == (listing.claim, reading)
                if same and not _shows_request(listing):
                    step = self._with_listing(drive, listing)
                    if step.drive != drive:
                        tables.put(step.drive, step.note)
                    return step.drive
        others = [s for s in self.host.listings() if s.device.address != address]
        return self.update([*others, listing])[address]

    def update(self, listings: list[Listing]) -> dict[str, Drive]:
        """Read the facts of all slots, apply the rules, and write the result."""
        seen = {listing.device.address: listing for listing in listings}
        if not os.path.exists(self.ledger.path):
            if not seen:
                return {}
            found = self._read(seen)
            renamed_host.take_over(self.ledger, self.settings, self.host, found)
            self.ledger.create_if_missing()
        with self.ledger.reading() as tables:
            known = tables.drives()
        before, was_paused = known.in_slots, known.paused
        self.identifier.expect(known.all())
        readings = self._read(seen)
        # These are slow and may yield, so they are read outside the transaction.
        unchecked = seen.keys() - self.checked
        domains = self._domains() if unchecked else None
        for address in unchecked:
            # A first judgement must not rest on a cache that is minutes old.
            if seen[address].provider and self.cleaners.name_for(seen[address].device):
                seen[address] = self.host.refresh(address)
        asked = unchecked or any(map(_shows_request, seen.values()))
        left = self.host.left_requests() if asked else []
        facts = seen, readings, self.host.claims(), unchecked, domains

        with self.ledger.writing() as tables, tables.changing(found=True) as drives:
            if seen.keys() - self.checked != unchecked:
                raise LedgerError(f"The ledger {self.ledger.path} was just replaced.")
            new = [request for request in left if not tables.answer_to(request.id)]
            for request in new:
                tables.keep_answer(request.id, _ENTERED)
            if why := Review(drives, self.cleaners, self.settings, *facts, new).run():
                tables.journal.note_gap(why)
            for address, listing in seen.items():
                step = self._with_listing(drives.in_slots[address], listing)
                drives.put(step.drive, step.note)

        if left:
            with Nicety("remove requests from placement"):
                self.host.withdraw(left)
        if pausing := drives.paused and not was_paused:
            LOG.warning("Placement shows a pause, so erasing stops. 'resume' ends it.")
        republish = drives.awaited != self.awaited
        self.paused, self.awaited = drives.paused, drives.awaited
        self.unaccounted = sum(drive.unaccounted for drive in drives.all())
        self.checked.update(seen)
        self.checked.intersection_update(seen)
        self.reserved_without_ledger.difference_update(seen)
        self.recorded = {at: (seen[at], readings[at]) for at in seen}
        listed = {address: drives.in_slots[address] for address in seen}
        for address, drive in listed.items():
            self._remember(drive, seen[address].claim)
            anew = pausing or republish or address in unchecked
            if anew or _outline(drive) != _outline(before[address]):
                self.wake(address)
        return listed

    def _read(self, seen: Mapping[str, Listing]) -> dict[str, Reading]:
        return {at: self.identifier.read(seen[at].device) for at in seen}

    def _remember(self, drive: Drive, claim: str | None) -> None:
        address = drive.address
        self.identifier.recorded(address)
        in_use = drive.state is State.IN_USE
        self.owners[address] = drive.server_uuid if in_use else None
        if claim and drive.belongs_to(claim, address):
            self.host.note_claim(
                address, Claim(claim, drive.serial, drive.sighting.insertion)
            )

    def _domains(self) -> Mapping[str, Domain] | None:
        try:
            return None if self.settings.clean_new_devices else self.host.domains()
        except Unreachable:
            return None

    def _with_listing(self, drive: Drive, listing: Listing) -> Become:
        if drive.address in self.reserved_without_ledger:
            slot = dataclasses.replace(drive.slot, offered=False)
            drive = dataclasses.replace(drive, slot=slot)
        return reservations.with_listing(drive, listing, self.settings)


def _shows_request(listing: Listing) -> bool:
    return bool(listing.provider and listing.provider.traits & traits.REQUESTS)


def _outline(drive: Drive) -> tuple[object, ...]:
    """Return the fields in which a change calls for a new decision."""
    place = drive.drive_id, drive.present, drive.sighting.doubt, drive.slot.wrong_drive
    custody = drive.contents, drive.gap, drive.inspect, drive.hold, drive.claimed_at
    return (*place, *custody, drive.state)
