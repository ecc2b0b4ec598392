"""All that nova's hooks may do with the devices."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
import contextlib
import functools
import os
import time
from typing import Any

from oslo_log import log as logging

from nova_pcicare import errors
from nova_pcicare.cleaners.base import Device
from nova_pcicare.cleaners.registry import Registry
from nova_pcicare.devices.copies import draining
from nova_pcicare.devices.copies.destination import Destination
from nova_pcicare.devices.copies.ends import Ends
from nova_pcicare.devices.copies.source import Journey, Source
from nova_pcicare.devices.host import Host
from nova_pcicare.devices.ledger.database import Ledger, LedgerError
from nova_pcicare.devices.nicety import Nicety
from nova_pcicare.devices.observer import Listener, Observer, as_niceties
from nova_pcicare.devices.operations.host_ledger import HostLedger
from nova_pcicare.devices.operations.table import OPERATIONS, refusing
from nova_pcicare.devices.reconciler.claim_check import ClaimCheck
from nova_pcicare.devices.reconciler.delays import Delays
from nova_pcicare.devices.reconciler.discovery import Discovery
from nova_pcicare.devices.reconciler.follower import Follower
from nova_pcicare.devices.reconciler.identifier import Identifier
from nova_pcicare.devices.reconciler.loop import Loop
from nova_pcicare.devices.reconciler.publisher import Publisher
from nova_pcicare.devices.reconciler.relocator import Relocator
from nova_pcicare.devices.reconciler.schedule import Schedule
from nova_pcicare.devices.reconciler.sealer import Sealer
from nova_pcicare.devices.reconciler.shield import Shield
from nova_pcicare.devices.reconciler.start_check import StartCheck
from nova_pcicare.devices.reconciler.steps import Reconciler
from nova_pcicare.devices.reconciler.tasks import Task
from nova_pcicare.devices.reconciler.workers import Reaper, Spawn, Workers, spawn_daemon
from nova_pcicare.devices.rules.contents import Tenant
from nova_pcicare.devices.rules.drive import Drive
from nova_pcicare.devices.rules.facts import Claim, Listing, Offer, Provider
from nova_pcicare.devices.rules.settings import Settings

LOG = logging.getLogger(__name__)

#: How long a claim waits for the dry run to give a drive back.
_HANDBACK_TIMEOUT = 10

#: Each of a guest's slots, with nova's claim on it if there is one.
Claims = Mapping[str, "Claim | None"]


class DeviceService:
    def __init__(
        self,
        host: Host,
        cleaners: Registry,
        settings: Settings,
        observers: Iterable[Observer],
        clock: Callable[[], float] = time.monotonic,
        spawn: Spawn = spawn_daemon,
        listeners: Iterable[Listener] = (),
    ) -> None:
        #: False in a dry run, in which nothing is refused.
        self.enforcing = not settings.observe_only
        observer = as_niceties(observers)
        ledger = Ledger(settings.state_dir, settings.host, settings.history_per_device)
        self._shield = shield = Shield(ledger, host, cleaners)
        schedule, identifier = Schedule(clock), Identifier(host, cleaners, shield)
        found = Discovery(ledger, host, cleaners, identifier, settings, schedule.wake)
        self._host, self._cleaners, self._discovery = host, cleaners, found
        self._publisher = Publisher(ledger, host, cleaners, found, settings, observer)
        self._workers = Workers(settings, schedule, clock, spawn)
        self._reconciler = Reconciler(
            ledger,
            host,
            settings,
            observer,
            schedule,
            identifier,
            cleaners,
            found,
            self._publisher,
            self._workers,
            functools.partial(
                Task, ledger, cleaners, identifier, shield, settings, observer
            ),
            Delays(settings, clock),
            Reaper(host, settings, clock, spawn),
            Relocator(
                host,
                self._publisher,
                self.enforcing,
                lambda drive: cleaners.identifies(found.device_at(drive.address)),
            ),
        )
        self._claims = ClaimCheck(ledger, identifier, found.checked, self.enforcing)
        sealer = Sealer(ledger, cleaners, identifier, shield)
        self._start_check = functools.partial(
            StartCheck,
            ledger,
            host,
            identifier,
            found,
            sealer,
            schedule.wake,
            self._look_now,
        )
        self._ends = Ends(
            ledger, cleaners, identifier, shield, settings, found.device_at
        )
        self._destination = Destination(self._ends, host, self.require_own_slots)
        self._loop = Loop(self._reconciler, ledger, schedule, self._workers)
        self._followers = [Follower(ledger, listener) for listener in listeners]
        self._for_controllers = HostLedger(
            settings,
            ledger,
            remote=True,
            wake=schedule.alarm.set,
            is_checked=lambda: bool(found.checked) or not host.addresses(),
        )
        # Drives that have all gone are still in the ledger.
        self._has_devices = bool(host.addresses()) or os.path.exists(ledger.path)

    def start(self) -> None:
        if self._has_devices:
            self._loop.start()
            for follower in self._followers:
                follower.start()
            self._shield.start(self._listed, self.enforcing)

    def _listed(self) -> list[Device]:
        return [found[0].device for found in self._discovery.recorded.copy().values()]

    def stop(self) -> None:
        self._ends.stopping.set()
        self._shield.stop()
        self._loop.stop()
        for follower in self._followers:
            follower.stop()

    def wake(self, address: str) -> None:
        if address in self._discovery.checked:
            self._discovery.wake(address)

    # Requests from a controller

    def operations(self) -> dict[str, Callable[..., Any]]:
        if not self._has_devices:
            return refusing(errors.NotHere("That host has no one-time-use device."))
        ledger = self._for_controllers.ledger
        of_moves: dict[str, Callable[..., Any]] = {
            "copy_begin": self._destination.begin,
            "copy_end": self._destination.end,
            "residents": functools.partial(draining.residents, ledger, self._host),
            "spares": functools.partial(draining.spares, ledger),
        }
        if not self.enforcing:
            of_moves = refusing(errors.Unprotected("It has observe_only set."))
        return of_moves | {
            name: functools.partial(operation, self._for_controllers)
            for name, operation in OPERATIONS.items()
        }

    def health(self) -> dict[str, Any]:
        return {"paused": self._discovery.paused, "last_pass": self._loop.succeeded_at}

    # Claims

    def manages(self, device: Device) -> bool:
        return bool(self._cleaners.name_for(device))

    def unavailable(
        self, devices: Iterable[Device], builder: str | None = None
    ) -> dict[str, str]:
        """Map each device that the guest may not have to the reason.

        ``builder`` is its project, if it is being built.
        """
        managed = filter(self.manages, devices)
        return self._claims.unavailable([device.address for device in managed], builder)

    def claim(
        self,
        devices: Iterable[Device],
        server_uuid: str,
        project_id: str | None,
        after_migration: int | None,
        is_build: bool = False,
    ) -> None:
        """Give a server all of the devices, on disk, or raise ``Refused``."""
        managed = list(filter(self.manages, devices))
        if not managed:
            return
        tenant = Tenant(server_uuid, project_id, after_migration)
        for drive in self._claims.take(managed, tenant, is_build):
            claim = Claim(server_uuid, drive.serial, drive.sighting.insertion)
            self._host.note_claim(drive.address, claim)
        addresses = [device.address for device in managed]
        # A dry run, or the check of a seal, may be at work on the device.
        self._workers.stop(_HANDBACK_TIMEOUT, only=addresses)
        owners, unstarted = self._discovery.owners, self._reconciler.unstarted
        unstarted &= set(owners.values()) - {server_uuid}
        if is_build and server_uuid not in owners.values():
            unstarted.add(server_uuid)
        owners.update(dict.fromkeys(addresses, server_uuid))

    # Guests

    def follow_drives(self, server_uuid: str, claims: Claims) -> None:
        """Move a stopped server's claims to where its drives are, if they can be.

        Raise ``Refused`` if it would start with a drive too few.
        """
        check = self._start_check(server_uuid, claims)
        if not (self._has_devices and check.finds_drives_elsewhere()):
            self._reconciler.relocator.wait()
            return
        try:
            self._host.start_tracking()
            self._reconciler.relocator.run()
        except errors.PciCareError as error:
            LOG.warning("Server %s cannot follow its drives: %s", server_uuid, error)
        check.require_all_claimed()

    def require_own_drives(self, server_uuid: str, claims: Claims) -> None:
        """Raise ``Refused`` unless a stopped guest's slots have its own drives."""
        check = self._start_check(server_uuid, claims)
        check.require()
        ours = [address for address in claims if address in self._host.addresses()]
        self._shield.hand_over(map(self._discovery.device_at, ours))

    def drives_may_have_changed(self, server_uuid: str, claims: Claims) -> bool:
        return self._start_check(server_uuid, claims).sees_a_change()

    def guest_started(self, server_uuid: str) -> None:
        self._reconciler.unstarted.discard(server_uuid)

    def guest_stopped(self, server_uuid: str, claims: Claims) -> None:
        with Nicety(f"seal the drives of server {server_uuid}"):
            self._start_check(server_uuid, claims).after_stop()

    def _look_now(self) -> None:
        if self._discovery.checked:
            with self._host.locked():
                self._publisher.survey(self._host.listings())

    def guest_undefined(self, server_uuid: str) -> None:
        for address in self.slots_of(server_uuid):
            self.wake(address)

    def slots_of(self, server_uuid: str) -> list[str]:
        owners = self._discovery.owners.copy()
        return [address for address, owner in owners.items() if owner == server_uuid]

    # Copies

    def copies(self, device: Device) -> bool:
        return self._cleaners.copies(device)

    def missing_from(self, server_uuid: str) -> list[Drive] | None:
        """List a server's drives that are not in their slots, if the ledger can."""
        if not self._has_devices:
            return []
        try:
            with self._for_controllers.ledger.reading() as tables:
                drives = tables.drives().all()
        except LedgerError:
            return None
        theirs = [d for d in drives if d.claimed_at and d.server_uuid == server_uuid]
        return [drive for drive in theirs if drive.displaced or drive.unaccounted]

    def source_of(self, journey: Journey) -> Source:
        return Source(self._ends, journey)

    def require_own_slots(self, server_uuid: str, addresses: Iterable[str]) -> None:
        self.require_own_drives(server_uuid, self._claims_on(addresses))

    def seal_own_slots(self, server_uuid: str, addresses: Iterable[str]) -> None:
        self.guest_stopped(server_uuid, self._claims_on(addresses))

    def _claims_on(self, addresses: Iterable[str]) -> Claims:
        claims = self._host.claims()
        return {address: claims.get(address) for address in addresses}

    # Placement

    def reserved(self) -> set[str]:
        return self._publisher.reserved.copy()

    def offers(self, listings: list[Listing]) -> dict[str, Offer]:
        """Say what nova's resource update should write. Needs the host's lock."""
        return self._publisher.offers(listings)

    def published(self, providers: Mapping[str, Provider]) -> None:
        with contextlib.suppress(LedgerError):
            self._publisher.published(providers)

    def reread_provider(self, address: str) -> None:
        self._publisher.stale.add(address)
        self.wake(address)
