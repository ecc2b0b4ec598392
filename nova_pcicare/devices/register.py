"""Keeps the ledger in step with the devices that nova lists.

Everything here runs under the host's lock, so no claim can come between what
is seen and what is recorded.
"""

from collections.abc import Callable, Mapping
import dataclasses
import os

from oslo_log import log as logging

from nova_pcicare import traits
from nova_pcicare.cleaners.roster import Roster
from nova_pcicare.devices import accounting, renaming
from nova_pcicare.devices.book import Book
from nova_pcicare.devices.host import (
    Claim,
    Domain,
    Host,
    Offer,
    Provider,
    Sighting,
    Unreachable,
)
from nova_pcicare.devices.identifier import Identifier, Reading
from nova_pcicare.devices.ledger import Ledger, LedgerError
from nova_pcicare.devices.observer import Observer
from nova_pcicare.devices.policy import Policy
from nova_pcicare.devices.record import Record
from nova_pcicare.devices.review import Review
from nova_pcicare.devices.states import State

LOG = logging.getLogger(__name__)


@dataclasses.dataclass
class Register:
    ledger: Ledger
    host: Host
    roster: Roster
    identifier: Identifier
    policy: Policy
    observer: Observer
    on_change: Callable[[str], None]
    #: Devices whose records in this ledger file have been checked against placement.
    vetted: set[str] = dataclasses.field(default_factory=set)
    #: Devices that we keep reserved.
    withheld: set[str] = dataclasses.field(default_factory=set)
    #: The server of each device in use.
    owners: dict[str, str | None] = dataclasses.field(default_factory=dict)
    #: What was last recorded of each listed slot.
    recorded: dict[str, tuple[Sighting, Reading]] = dataclasses.field(
        default_factory=dict
    )
    paused: bool = False
    _known_reserved: set[str] = dataclasses.field(default_factory=set)
    _reserved_for_want_of_ledger: set[str] = dataclasses.field(default_factory=set)

    def __post_init__(self) -> None:
        self.ledger.own(on_replaced=self._vet_again)

    def _vet_again(self) -> None:
        self.vetted.clear()
        for address in self.recorded:
            self.on_change(address)

    def offer_for(self, record: Record, provider: Provider | None) -> Offer | None:
        offer = accounting.offer_for(record, provider, self.policy, self.paused)
        return offer and self._usable(offer, provider)

    def offers(self, sightings: list[Sighting]) -> dict[str, Offer]:
        """Say what a resource update should write, with or without a ledger."""
        try:
            records = self.settle(sightings)
        except LedgerError:
            return self.withhold_all(sightings)
        offers = {
            seen.device.address: self.offer_for(
                records[seen.device.address], seen.provider
            )
            for seen in sightings
        }
        return {address: offer for address, offer in offers.items() if offer}

    def withhold_all(self, sightings: list[Sighting]) -> dict[str, Offer]:
        """Without a ledger, every managed device is reserved as it stands."""
        offers = {}
        for sighting in sightings:
            address, provider = sighting.device.address, sighting.provider
            if self.policy.observe_only or not self.roster.name_for(sighting.device):
                continue
            found = provider.traits & traits.OURS if provider else frozenset()
            if not (sighting.claim or (provider and provider.reserved)):
                self._reserved_for_want_of_ledger.add(address)
            if address in self._reserved_for_want_of_ledger:
                found |= {traits.NO_LEDGER}
            self.withheld.add(address)
            offers[address] = self._usable(Offer(True, found), provider)
        return offers

    def settle_one(self, sighting: Sighting) -> Record:
        """Record a fresh look at one slot, and at all if its drive may be another."""
        address = sighting.device.address
        reading = self.identifier.read(sighting.device)
        with self.ledger.writing() as book:
            # Inside, because opening the file is what notices that it was replaced.
            if address in self.vetted:
                earlier, read_earlier = self.recorded[address]
                if (earlier.claim, read_earlier) == (sighting.claim, reading):
                    return self._note_provider(book, sighting)
        others = [s for s in self.host.sightings() if s.device.address != address]
        return self.settle([*others, sighting])[address]

    def settle(self, sightings: list[Sighting]) -> dict[str, Record]:
        """Record all of the host's slots."""
        seen = {sighting.device.address: sighting for sighting in sightings}
        readings = {at: self.identifier.read(seen[at].device) for at in seen}
        if not os.path.exists(self.ledger.path):
            if not seen:
                return {}
            renaming.take_over(self.ledger, self.policy, self.host, readings)
            self.ledger.create_if_missing()
        with self.ledger.reading() as book:
            before = book.records()
        # These are slow and may yield, so they are read outside the transaction.
        unvetted = seen.keys() - self.vetted
        domains = self._domains() if unvetted else None
        for address in unvetted:
            # A first judgement must not rest on a cache that is minutes old.
            if seen[address].provider and self.roster.name_for(seen[address].device):
                seen[address] = self.host.refresh(address)
        claims = self.host.claims()

        with self.ledger.writing() as book:
            if seen.keys() - self.vetted != unvetted:
                raise LedgerError(f"The ledger {self.ledger.path} was just replaced.")
            Review(
                book,
                self.roster,
                self.policy,
                seen,
                readings,
                claims,
                unvetted,
                domains,
            ).run()
            records = {at: self._note_provider(book, seen[at]) for at in seen}
            self.paused = book.paused
        self.vetted |= seen.keys()
        self.vetted &= seen.keys()
        self.recorded = {
            address: (seen[address], readings[address]) for address in seen
        }
        self._reserved_for_want_of_ledger -= seen.keys()
        for address, record in records.items():
            self.identifier.recorded(address)
            in_use = record.state is State.IN_USE
            self.owners[address] = record.server_uuid if in_use else None
            if (claim := seen[address].claim) and record.belongs_to(claim, address):
                self.host.note_claim(
                    address, Claim(claim, record.serial, record.insertion)
                )
            if address in unvetted or _outline(record) != _outline(before[address]):
                self.on_change(address)
        return records

    def published(self, providers: Mapping[str, Provider]) -> dict[str, Record]:
        """Note the providers as a write to placement left them."""
        records = {}
        with self.ledger.writing() as book:
            for address, provider in providers.items():
                record = book.get(address)
                if record and address in self.vetted:
                    noted = accounting.with_provider(record, provider, self.policy)
                    if noted != record:
                        book.put(noted)
                    records[address] = noted
                if provider.reserved:
                    self._known_reserved.add(address)
                else:
                    self._known_reserved.discard(address)
        return records

    def _usable(self, offer: Offer, provider: Provider | None) -> Offer:
        """Leave out traits that placement would refuse, with the whole update."""
        there = offer.traits & provider.traits if provider else frozenset()
        usable = there | self.host.usable_traits(offer.traits - there)
        return Offer(offer.reserved, usable)

    def _domains(self) -> Mapping[str, Domain] | None:
        try:
            return None if self.policy.clean_new_devices else self.host.domains()
        except Unreachable:
            return None

    def _note_provider(self, book: Book, sighting: Sighting) -> Record:
        address, provider = sighting.device.address, sighting.provider
        record = stored = book.get(address)
        assert record is not None
        if address in self._reserved_for_want_of_ledger:
            record = record.changed(offered=False)
        if record.cleaner and (step := accounting.outside_hold(record, provider)):
            record = step.record
            book.put(record, step.note)
        for server in (sighting.last_server, sighting.claim):
            if server and server not in record.claimants:
                record = record.claimed_by(server)
        record = accounting.with_provider(record, provider, self.policy)
        if record != stored:
            book.put(record)
        self._watch_reservation(record, provider)
        return record

    def _watch_reservation(self, record: Record, provider: Provider | None) -> None:
        address = record.address
        offer = accounting.offer_for(record, provider, self.policy, self.paused)
        if not (offer and offer.reserved):
            self.withheld.discard(address)
            self._known_reserved.discard(address)
            return
        self.withheld.add(address)
        if provider and provider.reserved:
            self._known_reserved.add(address)
        elif provider and address in self._known_reserved:
            self._known_reserved.discard(address)
            self.observer.unreserved_from_outside(address)
            LOG.warning(
                "Device %s is %s, but someone unreserved it in placement. No guest "
                "can get it, and it is being reserved again.",
                address,
                record.state.value,
            )


def _outline(record: Record) -> tuple[object, ...]:
    """Return what a change of calls for a new decision."""
    drive = (record.drive_id, record.present, record.doubt, record.look, record.hold)
    return (*drive, record.state, record.claimed_at, record.wrong_drive)
