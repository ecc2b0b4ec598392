"""Takes each device one step further: read the facts, decide, write."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
import contextlib
import dataclasses
import functools
import pathlib

from oslo_log import log as logging

from nova_pcicare import text
from nova_pcicare.cleaners.base import Device, HostFault
from nova_pcicare.cleaners.registry import Registry
from nova_pcicare.devices.host import Host, Unreachable
from nova_pcicare.devices.ledger.database import Ledger, LedgerError
from nova_pcicare.devices.observer import Observer
from nova_pcicare.devices.reconciler.delays import Delays
from nova_pcicare.devices.reconciler.discovery import Discovery
from nova_pcicare.devices.reconciler.identifier import Identifier
from nova_pcicare.devices.reconciler.publisher import Publisher
from nova_pcicare.devices.reconciler.relocator import Relocator, is_astray
from nova_pcicare.devices.reconciler.schedule import Schedule
from nova_pcicare.devices.reconciler.tasks import Task
from nova_pcicare.devices.reconciler.workers import Reaper, Workers
from nova_pcicare.devices.rules import lifecycle, qualification
from nova_pcicare.devices.rules.decision import (
    Act,
    Action,
    Wait,
    attribute,
    decide,
)
from nova_pcicare.devices.rules.drive import Become, Drive, Stage
from nova_pcicare.devices.rules.facts import Domain, Listing, Server
from nova_pcicare.devices.rules.settings import Settings
from nova_pcicare.devices.rules.states import State
from nova_pcicare.hardware import writer_lock

LOG = logging.getLogger(__name__)

#: A shorter erase is not worth two writes to placement.
_SHOW_ERASE_AFTER = 2
_FOR_A_WORKER = (
    Action.ERASE,
    Action.INSPECT,
    Action.IDENTIFY,
    Action.SEAL,
    Action.REHEARSE,
    Action.QUALIFY,
)


class DomainListing:
    """One listing of libvirt's domains, shared by all devices in a pass."""

    def __init__(self, host: Host) -> None:
        self._host = host

    @functools.cached_property
    def _outcome(self) -> Mapping[str, Domain] | Unreachable:
        try:
            return self._host.domains()
        except Unreachable as error:
            return error

    def get(self, address: str) -> Domain | None:
        if isinstance(self._outcome, Unreachable):
            raise self._outcome
        return self._outcome.get(address)


@dataclasses.dataclass
class LiveFacts:
    """Reads the facts for a decision, each at most once and only if it is needed."""

    host: Host
    listing: Listing
    domains: DomainListing
    lock_path: pathlib.Path
    unidentified: bool
    probe_fault: HostFault | None
    counts_writes: bool
    guest_never_ran: bool
    paused: bool
    delay_served: float
    retry_in: float
    #: Of the drive's own server.
    after_migration: int | None = None

    @property
    def claim(self) -> str | None:
        return self.listing.claim

    @property
    def domain(self) -> Domain | None:
        return self.domains.get(self.listing.device.address)

    @functools.cached_property
    def consumers(self) -> list[str]:
        return self.host.consumers(self.listing.device.provider_uuid)

    @property
    def has_writer(self) -> bool:
        return writer_lock.has_writer(self.lock_path)

    def server(self, uuid: str | None) -> Server:
        return (
            self.host.server(uuid, self.after_migration) if uuid else Server(gone=True)
        )

    def awaits_its_claim(self, uuid: str | None) -> bool:
        lives_here = self.server(uuid).lives_here
        return bool(uuid and lives_here and self.host.lacks_a_device(uuid))


@dataclasses.dataclass
class Reconciler:
    ledger: Ledger
    host: Host
    settings: Settings
    observer: Observer
    schedule: Schedule
    identifier: Identifier
    cleaners: Registry
    discovery: Discovery
    publisher: Publisher
    workers: Workers
    new_task: Callable[[Action, Device, Drive], Task]
    delays: Delays
    reaper: Reaper
    relocator: Relocator
    #: Servers whose builds this process began, and has not seen start a guest.
    unstarted: set[str] = dataclasses.field(default_factory=set)

    def watch_hardware(self) -> None:
        """Wake each slot that no longer reads as it did."""
        with contextlib.suppress(Unreachable):
            self.host.poll()
        for address, (listing, reading) in self.discovery.recorded.items():
            if self.identifier.read(listing.device) != reading:
                self.schedule.wake(address)

    def run_pass(self) -> None:
        """Give each device that is due one step.

        Only one, so that an erase rests on facts read after the device was
        marked dirty, and so after the last moment at which a guest could get it.
        """
        due = self.schedule.take_due()
        # Read first: a worker that ends after this is seen in the next pass.
        busy = self.workers.busy()
        try:
            listings, drives = self._survey(due)
            if self._relocate(drives[at] for at in due & drives.keys()):
                listings, drives = self._survey(due)
        except BaseException:
            self.schedule.defer(due)
            raise
        paused, domains = self.discovery.paused, DomainListing(self.host)
        self.observer.surveyed(drives.values(), paused, self.discovery.unaccounted)
        for address, task in busy.items():
            if _must_stop(task.drive, drives.get(address), paused):
                task.stopping.set()
        for address in sorted(due):
            drive = drives.get(address)
            wait = Wait(None, settled=True)
            try:
                if drive and drive.slot.cleaner and address not in busy:
                    facts = self._facts(drive, listings[address], domains, paused)
                    wait = self._step(drive, facts)
                elif drive and qualification.is_erasing(drive):
                    with contextlib.suppress(Unreachable):
                        self.publisher.if_out_of_date(drive, listings[address].provider)
            except Exception:
                LOG.exception("Device %s is unchanged, and will be retried.", address)
                wait = Wait(None, at_most=self.settings.retry_interval, settled=True)
            self.schedule.defer([address], wait.settled, wait.at_most)

    def _survey(self, due: set[str]) -> tuple[dict[str, Listing], dict[str, Drive]]:
        with self.host.locked():
            try:
                listings = self.host.listings()
            except Unreachable as error:
                self._explain_outage(due, error)
                raise
            try:
                drives = self.publisher.survey(listings)
            except LedgerError:
                self.observer.surveyed(None, False)
                self.publisher.reserve_without_ledger(listings)
                raise
        return {listing.device.address: listing for listing in listings}, drives

    def _relocate(self, due: Iterable[Drive]) -> bool:
        """Return whether any claim may have moved."""
        strays = list(filter(is_astray, due))
        try:
            return bool(strays) and self.relocator.run()
        except Unreachable as error:
            LOG.warning(
                "Servers cannot follow their drives yet, waiting for %s.", error
            )
            self.schedule.defer(drive.address for drive in strays)
            return True

    def _explain_outage(self, due: set[str], error: Unreachable) -> None:
        with self.ledger.reading() as tables:
            drives = [drive for address in due if (drive := tables.get(address))]
        for drive in drives:
            if drive.state is State.DIRTY or (
                drive.available and not drive.slot.offered
            ):
                self._wait(drive, Wait(str(error)))

    def _facts(
        self, drive: Drive, listing: Listing, domains: DomainListing, paused: bool
    ) -> LiveFacts:
        _, reading = self.discovery.recorded[drive.address]
        tenant = drive.contents.tenant
        known = reading.pins(drive) and drive.serial is not None
        unidentified = bool(reading.insertion) and not (reading.final or known)
        if drive.attempt.failure is None and not unidentified:
            self.workers.forget_failures(drive.address)
        return LiveFacts(
            host=self.host,
            listing=listing,
            domains=domains,
            lock_path=self.settings.lock_path(drive.address),
            unidentified=unidentified,
            probe_fault=self.identifier.faults.get(drive.address),
            counts_writes=self.cleaners.counts_writes(listing.device),
            guest_never_ran=drive.server_uuid in self.unstarted,
            paused=paused,
            delay_served=self.delays.served(drive),
            retry_in=self.workers.retry_in(drive.address),
            after_migration=tenant.after_migration if tenant else None,
        )

    def _step(self, drive: Drive, facts: LiveFacts) -> Wait:
        try:
            step = decide(drive, facts, self.settings)
            if isinstance(step, Become):
                return self._become(drive, step)
            if isinstance(step, Act) and step.action in _FOR_A_WORKER:
                return self._start_worker(drive, step.action, facts)
            drive = self.publisher.if_out_of_date(drive, facts.listing.provider)
            wait = step if isinstance(step, Wait) else self._tidy(drive, step, facts)
            if wait.reason is None and (attributed := attribute(drive, facts)):
                return self._become(drive, attributed)
        except Unreachable as error:
            wait = Wait(str(error))
        return self._wait(drive, wait)

    def _become(self, before: Drive, step: Become) -> Wait:
        self.ledger.swap(before, step.drive, step.note)
        self.schedule.wake(before.address)
        return Wait(None)

    def _start_worker(self, decided: Drive, action: Action, facts: LiveFacts) -> Wait:
        address, again = decided.address, Wait(None, at_most=0)
        if not self.workers.has_room_for(address, action):
            drive = self.publisher.if_out_of_date(decided, facts.listing.provider)
            self._wait(drive, Wait("a free worker: [pcicare] max_concurrent_cleans"))
            return Wait(None, at_most=self.settings.retry_interval, settled=True)
        # This reserves the device, and brings in a hold that was set in placement.
        drive = self.publisher.synchronise(address)
        same = dataclasses.replace(drive, slot=decided.slot) == decided
        if not (same and drive.slot.other_claim == decided.slot.other_claim):
            return again
        if action in (Action.ERASE, Action.QUALIFY):
            if action is Action.ERASE:
                erasing = lifecycle.erase_begun(self.delays.saved(drive))
                note = f"by cleaner {drive.slot.cleaner}"
            else:
                erasing = qualification.at(drive, Stage.RUNNING)
                note = "its qualification runs"
            with self.ledger.writing() as tables:
                # In one transaction with 'pause', which waits for what has begun.
                if tables.paused or tables.get(address) != drive:
                    return again
                tables.put(erasing, note)
            drive = erasing
        self.workers.start(self.new_task(action, facts.listing.device, drive))
        return Wait(None, settled=True, at_most=_SHOW_ERASE_AFTER)

    def _tidy(self, drive: Drive, step: Act, facts: LiveFacts) -> Wait:
        if step.action is Action.REAP:
            self.reaper.call_for(drive)
        elif facts.claim:
            with self.host.locked():
                # A server that is moving back here may have overtaken the facts.
                del facts.consumers
                if decide(drive, facts, self.settings) == step:
                    self.host.drop_claim(drive.address, facts.claim)
        return Wait(step.reason)

    def _wait(self, drive: Drive, wait: Wait) -> Wait:
        reason = wait.reason and text.one_line(wait.reason)
        obstacle = dataclasses.replace(
            drive.obstacle,
            migration=wait.migration,
            failed_migration=wait.failed_migration,
        )
        noted = dataclasses.replace(
            self.delays.saved(drive), waiting_for=reason, obstacle=obstacle
        )
        written = noted != drive and self.ledger.swap(drive, noted)
        if written and reason and reason != drive.waiting_for:
            LOG.info("Device %s waits for %s.", drive.address, reason)
        return wait


def _must_stop(began: Drive, now: Drive | None, paused: bool) -> bool:
    if now is None or not now.present or now.drive_id != began.drive_id:
        return True
    if qualification.stage(began) is Stage.RUNNING:
        return paused or not qualification.is_same(began, now)
    return bool(now.hold and not began.hold) or (
        paused and began.state is State.CLEANING
    )
