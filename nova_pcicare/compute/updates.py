"""Hooks on nova's resource update: placement says what the ledger says."""

from collections.abc import Callable
import contextlib
from typing import Any

from nova_pcicare.compute import healing, hooking, providers
from nova_pcicare.compute.claims import ClaimHooks, Original
from nova_pcicare.compute.nova_host import NovaHost
from nova_pcicare.devices.host import Sighting, Unreachable
from nova_pcicare.devices.ledger import LedgerError
from nova_pcicare.devices.register import Register


class UpdateHooks:
    def __init__(
        self,
        host: NovaHost,
        register: Register,
        claims: ClaimHooks,
        on_update: Callable[[], None],
    ) -> None:
        self._host = host
        self._register = register
        self._claims = claims
        self._on_update = on_update
        self._before: list[Sighting] = []

    def install(self) -> None:
        healing.install()
        hooking.wrap(self._host.tracker, "_update_to_placement", self._update)
        hooking.wrap(self._host.tracker, "_merge_provider_configs", self._project)

    def _update(self, original: Original, *args: Any, **kwargs: Any) -> None:
        # Nova sends nothing while its cache agrees, so it would miss an unreserve
        # from outside for minutes. A claim need not wait for this request.
        if self._register.withheld and self._claims.current is None:
            names = map(self._host.provider_name, self._register.withheld)
            with contextlib.suppress(Unreachable):
                self._host.providers.refresh_changed(self._host.node.uuid, names)
        try:
            with healing.sparing_one_time_use(not self._register.policy.observe_only):
                original(*args, **kwargs)
            self._note_what_was_written()
        finally:
            self._on_update()

    def _project(self, original: Original, configs: Any, tree: Any) -> None:
        """Run after nova's PCI translator, which replaces inventories and traits.

        A new provider thus gets its first inventory already reserved. Nothing
        is unreserved here: the reconciler does that, on a fresh reading.
        """
        original(configs, tree)
        self._before = self._host.cached_sightings()
        for address, offer in self._register.offers(self._before).items():
            name = self._host.provider_name(address)
            if offer.reserved:
                inventory = providers.reserving(tree.data(name).inventory, True)
                tree.update_inventory(name, inventory)
            if offer.traits:
                tree.add_traits(name, *offer.traits)

    def _note_what_was_written(self) -> None:
        if not self._before:
            return
        with contextlib.suppress(LedgerError, Unreachable):
            changed = {
                after.device.address: after.provider
                for before, after in zip(
                    self._before, self._host.cached_sightings(), strict=True
                )
                if after.provider and after.provider != before.provider
            }
            if changed:
                self._register.published(changed)
