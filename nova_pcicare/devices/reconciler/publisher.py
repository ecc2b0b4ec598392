"""Makes placement say what the ledger says."""

from __future__ import annotations

from collections.abc import Mapping
import dataclasses

from oslo_log import log as logging

from nova_pcicare.cleaners.registry import Registry
from nova_pcicare.devices import traits
from nova_pcicare.devices.host import Host
from nova_pcicare.devices.ledger.database import Ledger, LedgerError
from nova_pcicare.devices.nicety import Nicety
from nova_pcicare.devices.observer import Observer
from nova_pcicare.devices.reconciler.discovery import Discovery
from nova_pcicare.devices.rules import reservations
from nova_pcicare.devices.rules.facts import Listing, Offer, Provider
from nova_pcicare.devices.rules.record import Record
from nova_pcicare.devices.rules.settings import Settings

LOG = logging.getLogger(__name__)


@dataclasses.dataclass
class Publisher:
    ledger: Ledger
    host: Host
    cleaners: Registry
    discovery: Discovery
    settings: Settings
    observer: Observer

    def __post_init__(self) -> None:
        #: Devices that we keep reserved.
        self.reserved: set[str] = set()
        #: Devices whose providers are to be read again, whatever nova's cache says.
        self.stale: set[str] = set()
        self._seen_reserved: set[str] = set()
        self._new_traits = Nicety("look up traits")

    def survey(self, listings: list[Listing]) -> dict[str, Record]:
        """Record all slots, and notice those that someone else unreserved."""
        records = self.discovery.update(listings)
        for address, record in records.items():
            self._watch(record, self.discovery.recorded[address][0].provider)
        return records

    def offers(self, listings: list[Listing]) -> dict[str, Offer]:
        """Say what a resource update should write, with or without a ledger."""
        try:
            records = self.survey(listings)
        except LedgerError:
            return self._reserve_all(listings)
        providers = {each.device.address: each.provider for each in listings}
        offers = {at: self._offer(records[at], providers[at]) for at in providers}
        return {address: offer for address, offer in offers.items() if offer}

    def reserve_without_ledger(self, listings: list[Listing]) -> None:
        free = [s for s in listings if s.provider and not s.provider.reserved]
        for address in self._reserve_all(free):
            fresh = self.host.refresh(address)
            self.host.publish(address, self._reserve_all([fresh])[address])

    def if_out_of_date(self, record: Record, provider: Provider | None) -> Record:
        offer = self._offer(record, provider)
        if offer and (record.address in self.stale or _differs(offer, provider)):
            return self.synchronise(record.address)
        return record

    def synchronise(self, address: str) -> Record:
        """Read a device's provider afresh, and write it if it differs."""
        with self.host.locked():
            listing = self.host.refresh(address)
            self.stale.discard(address)
            record = self.discovery.update_one(listing)
            self._watch(record, listing.provider)
            offer = self._offer(record, listing.provider)
            if offer is None or not _differs(offer, listing.provider):
                return record
            provider = self.host.publish(address, offer)
            record = self.published({address: provider}).get(address, record)
        if record.offered and listing.provider and listing.provider.reserved:
            LOG.info("Device %s is unreserved, and can be scheduled.", address)
        return record

    def published(self, providers: Mapping[str, Provider]) -> dict[str, Record]:
        """Note the providers as a write to placement left them."""
        records = {}
        with self.ledger.writing() as tables:
            for address, provider in providers.items():
                record = tables.get(address)
                if record and address in self.discovery.checked:
                    noted = reservations.with_provider(record, provider, self.settings)
                    if noted != record:
                        tables.put(noted)
                    records[address] = noted
                if provider.reserved:
                    self._seen_reserved.add(address)
                else:
                    self._seen_reserved.discard(address)
        return records

    def _offer(self, record: Record, provider: Provider | None) -> Offer | None:
        paused = self.discovery.paused
        offer = reservations.offer_for(record, provider, self.settings, paused)
        return offer and self._usable(offer, provider)

    def _reserve_all(self, listings: list[Listing]) -> dict[str, Offer]:
        """Without a ledger, every managed device is reserved as it stands."""
        offers, were_free = {}, self.discovery.reserved_without_ledger
        for listing in listings:
            address, provider = listing.device.address, listing.provider
            if self.settings.observe_only or not self.cleaners.name_for(listing.device):
                continue
            found = traits.ours(provider.traits) if provider else frozenset()
            # One that we had reserved is not free because someone unreserved it.
            ours = listing.claim or address in self.reserved
            if not (ours or (provider and provider.reserved)):
                were_free.add(address)
            if address in were_free:
                found |= {traits.NO_LEDGER}
            self.reserved.add(address)
            offers[address] = self._usable(Offer(True, found), provider)
        return offers

    def _usable(self, offer: Offer, provider: Provider | None) -> Offer:
        """Leave out traits that placement would refuse, with the whole update."""
        there = offer.traits & provider.traits if provider else frozenset()
        usable = there
        with self._new_traits:
            usable |= self.host.usable_traits(offer.traits - there)
        return Offer(offer.reserved, usable)

    def _watch(self, record: Record, provider: Provider | None) -> None:
        address = record.address
        offer = reservations.offer_for(record, provider, self.settings, paused=False)
        if not (offer and offer.reserved):
            self.reserved.discard(address)
            self._seen_reserved.discard(address)
            return
        self.reserved.add(address)
        if provider and provider.reserved:
            self._seen_reserved.add(address)
        elif provider and address in self._seen_reserved:
            self._seen_reserved.discard(address)
            self.observer.unreserved_from_outside(address)
            LOG.warning(
                "Device %s is %s, but someone unreserved it in placement. No guest "
                "can get it, and it is being reserved again.",
                address,
                record.state.value,
            )


def _differs(offer: Offer, provider: Provider | None) -> bool:
    if provider is None or provider.reserved != offer.reserved:
        return True
    stale = traits.ours(provider.traits) - offer.traits
    return bool(stale or offer.traits - provider.traits)
