"""Hooks on nova's resource update: placement says what the ledger says."""

import contextlib
import dataclasses
from typing import Any

from nova_pcicare.boundary import placement, releases
from nova_pcicare.boundary.contract import TRACKER, Call, hook
from nova_pcicare.devices import traits
from nova_pcicare.devices.hooks import healing
from nova_pcicare.devices.hooks.pci_tracker import PciTrackerHooks
from nova_pcicare.devices.host import Unreachable
from nova_pcicare.devices.nova_host import trait_names
from nova_pcicare.devices.nova_host.adapter import NovaHost
from nova_pcicare.devices.rules.facts import Listing
from nova_pcicare.devices.service import DeviceService


@dataclasses.dataclass
class UpdateHooks:
    host: NovaHost
    service: DeviceService
    pci: PciTrackerHooks
    _before: list[Listing] = dataclasses.field(default_factory=list)

    @hook(f"{TRACKER}._update_to_placement(...)")
    def _update(self, call: Call) -> None:
        # Nova sends nothing while its cache agrees, so it would miss an unreserve
        # from outside for minutes. A claim need not wait for this request.
        if (reserved := self.service.reserved()) and self.pci.claim is None:
            with contextlib.suppress(Unreachable):
                self.host.refresh_changed(reserved)
        healing.this_thread.spares = self.service.enforcing and self.host.one_time_use
        try:
            call()
            with contextlib.suppress(Unreachable):
                self._note_what_was_written(call.owner.reportclient)
        finally:
            healing.this_thread.spares = None
            # Not in init_host: the PCI tracker comes with the first resource update.
            self.service.start()

    @hook(f"{TRACKER}._merge_provider_configs(provider_configs, provider_tree)")
    def _reserve(self, call: Call) -> None:
        """Run after nova's PCI translator, which replaces inventories and traits.

        A new provider thus gets its first inventory already reserved. Nothing
        is unreserved here: the reconciler does that, on a fresh reading.
        """
        call()
        self._before = self.host.cached_listings()
        if self.service.enforcing and not releases.has_one_time_use():
            self._stand_in_for_nova(call.provider_tree)
        for address, offer in self.service.offers(self._before).items():
            name = self.host.provider_name(address)
            if offer.reserved:
                _reserve_in(call.provider_tree, name)
            if offer.traits:
                call.provider_tree.add_traits(name, *offer.traits)

    def _stand_in_for_nova(self, provider_tree: Any) -> None:
        """Tag each device and reserve the claimed ones, with a cleaner or without."""
        for listing in self._before:
            name = self.host.provider_name(listing.device.address)
            usable = self.host.usable_traits
            tags = usable([traits.ONE_TIME_USE]) or usable([traits.CUSTOM_ONE_TIME_USE])
            provider_tree.add_traits(name, *tags)
            if listing.claim:
                _reserve_in(provider_tree, name)

    def _note_what_was_written(self, client: Any) -> None:
        now = self.host.cached_listings() if self._before else []
        changed = {
            after.device.address: after.provider
            for before, after in zip(self._before, now)
            if after.provider and after.provider != before.provider
        }
        if changed:
            self.service.published(changed)
            trait_names.delete_unused(client, _traits(self._before) - _traits(now))


def _traits(listings: list[Listing]) -> set[str]:
    return {name for each in listings if each.provider for name in each.provider.traits}


def _reserve_in(provider_tree: Any, name: str) -> None:
    reserved = placement.reserving(provider_tree.data(name).inventory, True)
    provider_tree.update_inventory(name, reserved)
