"""Hooks on nova's resource update: placement says what the ledger says."""

import contextlib
import dataclasses

from nova_pcicare.boundary import placement
from nova_pcicare.boundary.contract import TRACKER, Call, hook
from nova_pcicare.devices.hooks import healing
from nova_pcicare.devices.hooks.pci_tracker import PciTrackerHooks
from nova_pcicare.devices.host import Unreachable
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
        healing.this_thread.sparing = self.service.enforcing
        try:
            call()
            with contextlib.suppress(Unreachable):
                self._note_what_was_written()
        finally:
            healing.this_thread.sparing = False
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
        for address, offer in self.service.offers(self._before).items():
            name = self.host.provider_name(address)
            if offer.reserved:
                reserved = placement.reserving(
                    call.provider_tree.data(name).inventory, True
                )
                call.provider_tree.update_inventory(name, reserved)
            if offer.traits:
                call.provider_tree.add_traits(name, *offer.traits)

    def _note_what_was_written(self) -> None:
        now = self.host.cached_listings() if self._before else []
        changed = {
            after.device.address: after.provider
            for before, after in zip(self._before, now, strict=True)
            if after.provider and after.provider != before.provider
        }
        if changed:
            self.service.published(changed)
