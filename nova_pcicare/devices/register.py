"""Keeps the ledger in step with the devices that nova lists.

Everything here runs under the host's lock, so no claim can come between what
is seen and what is recorded.
"""

from collections.abc import Callable, Iterable, Mapping
import dataclasses

from oslo_log import log as logging

from nova_pcicare import traits
from nova_pcicare.cleaners.roster import Roster
from nova_pcicare.devices import accounting, identity
from nova_pcicare.devices.book import Book
from nova_pcicare.devices.decision import Become
from nova_pcicare.devices.host import (
    Domain,
    Host,
    Offer,
    Provider,
    Sighting,
    Unreachable,
)
from nova_pcicare.devices.ledger import Ledger, LedgerError
from nova_pcicare.devices.observer import Observer
from nova_pcicare.devices.policy import Policy
from nova_pcicare.devices.record import Look, Record
from nova_pcicare.devices.states import State

LOG = logging.getLogger(__name__)


@dataclasses.dataclass
class Register:
    ledger: Ledger
    host: Host
    roster: Roster
    policy: Policy
    observer: Observer
    on_change: Callable[[str], None]
    #: Devices whose records this process has checked against placement.
    vetted: set[str] = dataclasses.field(default_factory=set)
    #: Devices that we keep reserved.
    withheld: set[str] = dataclasses.field(default_factory=set)
    #: The server of each device in use.
    owners: dict[str, str | None] = dataclasses.field(default_factory=dict)
    _known_reserved: set[str] = dataclasses.field(default_factory=set)
    _reserved_for_want_of_ledger: set[str] = dataclasses.field(default_factory=set)

    def offers(self, sightings: list[Sighting]) -> dict[str, Offer]:
        """Say what a resource update should write, with or without a ledger."""
        try:
            records = self.settle(sightings)
        except LedgerError:
            return self.withhold_all(sightings)
        offers = {}
        for sighting in sightings:
            address = sighting.device.address
            offer = accounting.offer_for(
                records[address], sighting.provider, self.policy
            )
            if offer:
                offers[address] = offer
        return offers

    def withhold_all(self, sightings: list[Sighting]) -> dict[str, Offer]:
        """Without a ledger, every managed device is reserved as it stands."""
        offers = {}
        for sighting in sightings:
            address, provider = sighting.device.address, sighting.provider
            if self.policy.observe_only or not self.roster.name_for(sighting.device):
                continue
            if not (provider and provider.reserved):
                self._reserved_for_want_of_ledger.add(address)
            self.withheld.add(address)
            found = provider.traits if provider else frozenset()
            offers[address] = Offer(True, found & traits.OF_STATE)
        return offers

    def settle(
        self, sightings: list[Sighting], complete: bool = True
    ) -> dict[str, Record]:
        """Record what was seen. ``complete`` says that no other device exists."""
        self.ledger.create_if_missing()
        seen = {sighting.device.address: sighting for sighting in sightings}
        serials = self._serials(sightings)
        with self.ledger.reading() as book:
            before = book.records() if complete else _some(book, seen)
        strangers = {
            address
            for address, sighting in seen.items()
            if self._is_stranger(before.get(address), sighting, serials.get(address))
        }
        # These are slow and may yield, so they are read outside the transaction.
        domains = self._domains() if strangers else None
        for address in strangers | (seen.keys() - self.vetted):
            # A first judgement must not rest on a cache that is minutes old.
            if seen[address].provider and self.roster.name_for(seen[address].device):
                seen[address] = self.host.refresh(address)

        with self.ledger.writing() as book:
            for address in before.keys() - seen.keys():
                self._mark_absent(book, address)
            returned = {at for at in seen if at in before and not before[at].present}
            unvetted = strangers | returned | (seen.keys() - self.vetted)
            if strangers or any(before[at].serial != serials[at] for at in serials):
                unvetted |= identity.follow(book, serials)
            records = {
                address: self._account(
                    book, sighting, address in unvetted, serials.get(address), domains
                )
                for address, sighting in seen.items()
            }
        self.vetted |= seen.keys()
        self._reserved_for_want_of_ledger -= seen.keys()
        for address, record in records.items():
            self._watch_reservation(record, seen[address].provider)
            in_use = record.state is State.IN_USE
            self.owners[address] = record.server_uuid if in_use else None
            if address in unvetted or record.state is not before[address].state:
                self.on_change(address)
        return records

    def published(self, providers: Mapping[str, Provider]) -> dict[str, Record]:
        """Note the providers as a write to placement left them."""
        records = {}
        with self.ledger.writing() as book:
            for address, provider in providers.items():
                record = book.get(address)
                if record and address in self.vetted:
                    records[address] = self._with_provider(record, provider)
                    if records[address] != record:
                        book.put(records[address])
                if provider.reserved:
                    self._known_reserved.add(address)
                else:
                    self._known_reserved.discard(address)
        return records

    def _is_stranger(
        self, record: Record | None, sighting: Sighting, serial: str | None
    ) -> bool:
        if record is None or (serial and record.serial not in (None, serial)):
            return True
        managed = self.roster.name_for(sighting.device) is not None
        return managed and record.state is State.UNMANAGED

    def _serials(self, sightings: list[Sighting]) -> dict[str, str]:
        found = {
            sighting.device.address: self.roster.identify(sighting.device)
            for sighting in sightings
        }
        return {address: serial for address, serial in found.items() if serial}

    def _domains(self) -> Mapping[str, Domain] | None:
        try:
            return self.host.domains()
        except Unreachable:
            return None

    def _mark_absent(self, book: Book, address: str) -> None:
        record = book.get(address)
        if record and record.present:
            why = "it to be back on this host, with one_time_use in [pci] device_spec"
            book.put(
                record.changed(present=False, offered=False, waiting_for=why),
                "nova no longer lists it as a one-time-use device; its record is kept",
            )

    def _account(
        self,
        book: Book,
        sighting: Sighting,
        unvetted: bool,
        serial: str | None,
        domains: Mapping[str, Domain] | None,
    ) -> Record:
        device, provider = sighting.device, sighting.provider
        stored = book.get(device.address)
        record = stored or accounting.blank(device.address)
        record = record.changed(
            cleaner=self.roster.name_for(device), serial=record.serial or serial
        )
        if not record.present:
            record = record.changed(present=True, waiting_for=None, generation=None)
        if record.offered and device.address in self._reserved_for_want_of_ledger:
            record = record.changed(offered=False)

        def take(step: Become | None) -> Record:
            if step:
                book.put(step.record, step.note)
            return step.record if step else record

        if record.cleaner is None:
            if unvetted:
                record = take(_unmanaged(record))
        elif record.state is State.UNMANAGED:
            record = take(self._enrol(record, sighting, domains))
        elif sighting.claim:
            if (record.state, record.server_uuid) != (State.IN_USE, sighting.claim):
                note = f"adopted, with server {sighting.claim} on it"
                record = take(Become(record.taken(sighting.claim), note))
        elif unvetted:
            record = take(self._vet(record, sighting, serial))
        if record.cleaner:
            record = take(accounting.outside_hold(record, provider))
        record = self._with_provider(record, provider)
        if record != stored:
            book.put(record)
        return record

    def _enrol(
        self, record: Record, sighting: Sighting, domains: Mapping[str, Domain] | None
    ) -> Become:
        domain = domains.get(record.address) if domains else None
        return accounting.enrol(
            record,
            sighting,
            user=sighting.claim or (domain.uuid if domain else None),
            trusted=not self.policy.clean_new_devices and domains is not None,
            inspects=self.roster.inspects(sighting.device),
        )

    def _vet(
        self, record: Record, sighting: Sighting, serial: str | None
    ) -> Become | None:
        if record.state is State.IN_USE:
            return None
        inspects = self.roster.inspects(sighting.device)
        if accounting.touched_unseen(record, sighting.provider):
            return accounting.distrust(record, sighting.provider, inspects)
        if record.serial and not serial and inspects and not record.look:
            # Bound to vfio-pci, it could be another drive by now.
            note = "its serial number will be checked before it is used"
            return Become(record.changed(look=Look.IDENTITY), note)
        return None

    def _with_provider(self, record: Record, provider: Provider | None) -> Record:
        if not record.available and not self.policy.observe_only:
            # On disk before we reserve it, or we would take that for a stranger's.
            record = record.changed(offered=False)
        if provider is None:
            return record
        if record.state is State.IN_USE:
            # Its generation tells us nothing, and is not worth a write in a boot.
            return record.changed(provider_uuid=provider.uuid)
        return record.changed(
            provider_uuid=provider.uuid,
            generation=provider.generation,
            offered=record.offered or (record.available and not provider.reserved),
        )

    def _watch_reservation(self, record: Record, provider: Provider | None) -> None:
        address = record.address
        offer = accounting.offer_for(record, provider, self.policy)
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


def _some(book: Book, addresses: Iterable[str]) -> dict[str, Record]:
    return {address: record for address in addresses if (record := book.get(address))}


def _unmanaged(record: Record) -> Become:
    why = "a cleaner: none in [pcicare] cleaners supports it"
    return Become(
        record.moved(State.UNMANAGED, waiting_for=why, offered=False),
        "no cleaner supports it, so it stays reserved after use, as with stock "
        "nova. Set [pcicare] cleaner_command or cleaners to have it cleaned.",
    )
