"""Keeps the ledger in step with the devices that nova lists.

Everything here runs under the host's lock, so no claim can come between what
is seen and what is recorded.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
import dataclasses
import os

from oslo_log import log as logging

from nova_pcicare.cleaners.registry import Registry
from nova_pcicare.devices import traits
from nova_pcicare.devices.host import Host, Unreachable
from nova_pcicare.devices.ledger.database import Ledger, LedgerError
from nova_pcicare.devices.reconciler import renamed_host
from nova_pcicare.devices.reconciler.identifier import Identifier
from nova_pcicare.devices.rules import reservations
from nova_pcicare.devices.rules.decision import Become
from nova_pcicare.devices.rules.facts import Claim, Domain, Listing
from nova_pcicare.devices.rules.identity import Reading
from nova_pcicare.devices.rules.record import Record
from nova_pcicare.devices.rules.review import Review
from nova_pcicare.devices.rules.settings import Settings
from nova_pcicare.devices.rules.states import State

LOG = logging.getLogger(__name__)


@dataclasses.dataclass
class Discovery:
    ledger: Ledger
    host: Host
    cleaners: Registry
    identifier: Identifier
    settings: Settings
    wake: Callable[[str], None]

    def __post_init__(self) -> None:
        #: Slots whose records in this ledger file have been compared with placement.
        self.checked: set[str] = set()
        #: What was last recorded of each listed slot.
        self.recorded: dict[str, tuple[Listing, Reading]] = {}
        #: The server of each device in use.
        self.owners: dict[str, str | None] = {}
        #: Free slots that we reserved while the ledger could not be used.
        self.reserved_without_ledger: set[str] = set()
        self.paused = False
        #: How many drives have left with data.
        self.unaccounted = 0
        self.ledger.own(on_replaced=self._check_again)

    def _check_again(self) -> None:
        self.checked.clear()
        for address in self.recorded:
            self.wake(address)

    def update_one(self, listing: Listing) -> Record:
        """Record one slot afresh, and all of them if its drive may be another."""
        address = listing.device.address
        reading = self.identifier.read(listing.device)
        pausing = listing.provider and traits.PAUSE_REQUESTED in listing.provider.traits
        with self.ledger.writing() as tables:
            # Inside, because opening the file is what notices that it was replaced.
            if address in self.checked and (record := tables.get(address)):
                earlier, read_earlier = self.recorded[address]
                if (earlier.claim, read_earlier) == (
                    listing.claim,
                    reading,
                ) and not pausing:
                    step = self._with_listing(record, listing)
                    if step.record != record:
                        tables.put(step.record, step.note)
                    return step.record
        others = [s for s in self.host.listings() if s.device.address != address]
        return self.update([*others, listing])[address]

    def update(self, listings: list[Listing]) -> dict[str, Record]:
        """Read the facts of all slots, apply the rules, and write the result."""
        seen = {listing.device.address: listing for listing in listings}
        readings = {at: self.identifier.read(seen[at].device) for at in seen}
        if not os.path.exists(self.ledger.path):
            if not seen:
                return {}
            renamed_host.take_over(self.ledger, self.settings, self.host, readings)
            self.ledger.create_if_missing()
        with self.ledger.reading() as tables:
            before, was_paused = tables.records(), tables.paused
        # These are slow and may yield, so they are read outside the transaction.
        unchecked = seen.keys() - self.checked
        domains = self._domains() if unchecked else None
        for address in unchecked:
            # A first judgement must not rest on a cache that is minutes old.
            if seen[address].provider and self.cleaners.name_for(seen[address].device):
                seen[address] = self.host.refresh(address)
        facts = seen, readings, self.host.claims(), unchecked, domains

        with self.ledger.writing() as tables, tables.changing() as drives:
            if seen.keys() - self.checked != unchecked:
                raise LedgerError(f"The ledger {self.ledger.path} was just replaced.")
            Review(drives, self.cleaners, self.settings, *facts).run()
            for address, listing in seen.items():
                step = self._with_listing(drives.in_slots[address], listing)
                drives.put(step.record, step.note)

        if pausing := drives.paused and not was_paused:
            LOG.warning("Placement shows a pause, so erasing stops. 'resume' ends it.")
        self.paused = drives.paused
        self.unaccounted = sum(drive.unaccounted for drive in drives.all())
        self.checked.update(seen)
        self.checked.intersection_update(seen)
        self.reserved_without_ledger.difference_update(seen)
        self.recorded = {at: (seen[at], readings[at]) for at in seen}
        records = {address: drives.in_slots[address] for address in seen}
        for address, record in records.items():
            self._remember(record, seen[address].claim)
            anew = pausing or address in unchecked
            if anew or _outline(record) != _outline(before[address]):
                self.wake(address)
        return records

    def _remember(self, record: Record, claim: str | None) -> None:
        address = record.address
        self.identifier.recorded(address)
        in_use = record.state is State.IN_USE
        self.owners[address] = record.server_uuid if in_use else None
        if claim and record.belongs_to(claim, address):
            self.host.note_claim(address, Claim(claim, record.serial, record.insertion))

    def _domains(self) -> Mapping[str, Domain] | None:
        try:
            return None if self.settings.clean_new_devices else self.host.domains()
        except Unreachable:
            return None

    def _with_listing(self, record: Record, listing: Listing) -> Become:
        if record.address in self.reserved_without_ledger:
            record = record.changed(offered=False)
        return reservations.with_listing(record, listing, self.settings)


def _outline(record: Record) -> tuple[object, ...]:
    """Return the fields in which a change calls for a new decision."""
    drive = (record.drive_id, record.present, record.doubt, record.inspect, record.hold)
    return (*drive, record.state, record.claimed_at, record.wrong_drive)
