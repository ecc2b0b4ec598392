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
from nova_pcicare.devices.rules.drive import Drive
from nova_pcicare.devices.rules.facts import Listing, Offer, Provider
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

    def survey(self, listings: list[Listing]) -> dict[str, Drive]:
        """Record all slots, and notice those that someone else unreserved."""
        drives = self.discovery.update(listings)
        for address, drive in drives.items():
            self._watch(drive, self.discovery.recorded[address][0].provider)
        return drives

    def offers(self, listings: list[Listing]) -> dict[str, Offer]:
        """Say what a resource update should write, with or without a ledger."""
        try:
            drives = self.survey(listings)
        except LedgerError:
            return self._reserve_all(listings)
        providers = {each.device.address: each.provider for each in listings}
        offers = {at: self._offer(drives[at], providers[at]) for at in providers}
        return {address: offer for address, offer in offers.items() if offer}

    def reserve_without_ledger(self, listings: list[Listing]) -> None:
        free = [s for s in listings if s.provider and not s.provider.reserved]
        for address in self._reserve_all(free):
            fresh = self.host.refresh(address)
            self.host.publish(address, self._reserve_all([fresh])[address])

    def if_out_of_date(self, drive: Drive, provider: Provider | None) -> Drive:
        offer = self._offer(drive, provider)
        if offer and (drive.address in self.stale or _differs(offer, provider)):
            return self.synchronise(drive.address)
        return drive

    def synchronise(self, address: str) -> Drive:
        """Read a device's provider afresh, and write it if it differs."""
        with self.host.locked():
            listing = self.host.refresh(address)
            self.stale.discard(address)
            drive = self.discovery.update_one(listing)
            self._watch(drive, listing.provider)
            offer = self._offer(drive, listing.provider)
            if offer is None or not _differs(offer, listing.provider):
                return drive
            provider = self.host.publish(address, offer)
            drive = self.published({address: provider}).get(address, drive)
        if drive.slot.offered and listing.provider and listing.provider.reserved:
            LOG.info("Device %s is unreserved, and can be scheduled.", address)
        return drive

    def published(self, providers: Mapping[str, Provider]) -> dict[str, Drive]:
        """Note the providers as a write to placement left them."""
        drives = {}
        with self.ledger.writing() as tables:
            for address, provider in providers.items():
                drive = tables.get(address)
                if drive and address in self.discovery.checked:
                    noted = reservations.with_provider(drive, provider, self.settings)
                    if noted != drive:
                        tables.put(noted)
                    drives[address] = noted
                if provider.reserved:
                    self._seen_reserved.add(address)
                else:
                    self._seen_reserved.discard(address)
        return drives

    def _offer(self, drive: Drive, provider: Provider | None) -> Offer | None:
        paused, awaited = self.discovery.paused, self.discovery.awaited
        offer = reservations.offer_for(drive, provider, self.settings, paused, awaited)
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

    def _watch(self, drive: Drive, provider: Provider | None) -> None:
        address = drive.address
        offer = reservations.offer_for(
            drive, provider, self.settings, paused=False, awaited=set()
        )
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
                drive.state.value,
            )


def _differs(offer: Offer, provider: Provider | None) -> bool:
    if provider is None or provider.reserved != offer.reserved:
        return True
    stale = traits.ours(provider.traits) - offer.traits
    return bool(stale or offer.traits - provider.traits)
