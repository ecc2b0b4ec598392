"""Takes each device one step further: read the facts, decide, write."""

from __future__ import annotations

from collections.abc import Callable, Mapping
import contextlib
import dataclasses
import functools
import pathlib

from oslo_log import log as logging

from nova_pcicare import text
from nova_pcicare.cleaners.base import Device, HostFault
from nova_pcicare.devices.host import Host, Unreachable
from nova_pcicare.devices.ledger.database import Ledger, LedgerError
from nova_pcicare.devices.observer import Observer
from nova_pcicare.devices.reconciler.delays import Delays
from nova_pcicare.devices.reconciler.discovery import Discovery
from nova_pcicare.devices.reconciler.identifier import Identifier
from nova_pcicare.devices.reconciler.publisher import Publisher
from nova_pcicare.devices.reconciler.schedule import Schedule
from nova_pcicare.devices.reconciler.tasks import Task
from nova_pcicare.devices.reconciler.workers import Reaper, Workers
from nova_pcicare.devices.rules import qualification
from nova_pcicare.devices.rules.decision import (
    Act,
    Action,
    Become,
    Step,
    Wait,
    attribute,
    decide,
)
from nova_pcicare.devices.rules.facts import Domain, Listing, Server
from nova_pcicare.devices.rules.record import Record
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


@dataclasses.dataclass
class Reconciler:
    ledger: Ledger
    host: Host
    settings: Settings
    observer: Observer
    schedule: Schedule
    identifier: Identifier
    discovery: Discovery
    publisher: Publisher
    workers: Workers
    new_task: Callable[[Action, Device, Record], Task]
    delays: Delays
    reaper: Reaper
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
            listings, records = self._survey(due)
        except BaseException:
            self.schedule.defer(due)
            raise
        paused, domains = self.discovery.paused, DomainListing(self.host)
        self.observer.surveyed(records.values(), paused, self.discovery.unaccounted)
        for address, task in busy.items():
            if _must_stop(task.record, records.get(address), paused):
                task.stopping.set()
        for address in sorted(due):
            record = records.get(address)
            wait = Wait(None, settled=True)
            try:
                if record and record.cleaner and address not in busy:
                    facts = self._facts(record, listings[address], domains, paused)
                    wait = self._step(record, facts)
                elif record and qualification.is_erasing(record):
                    with contextlib.suppress(Unreachable):
                        self.publisher.if_out_of_date(
                            record, listings[address].provider
                        )
            except Exception:
                LOG.exception("Device %s is unchanged, and will be retried.", address)
                wait = Wait(None, at_most=self.settings.retry_interval, settled=True)
            self.schedule.defer([address], wait.settled, wait.at_most)

    def _survey(self, due: set[str]) -> tuple[dict[str, Listing], dict[str, Record]]:
        with self.host.locked():
            try:
                listings = self.host.listings()
            except Unreachable as error:
                self._explain_outage(due, error)
                raise
            try:
                records = self.publisher.survey(listings)
            except LedgerError:
                self.observer.surveyed(None, False)
                self.publisher.reserve_without_ledger(listings)
                raise
        return {listing.device.address: listing for listing in listings}, records

    def _explain_outage(self, due: set[str], error: Unreachable) -> None:
        with self.ledger.reading() as tables:
            records = [record for address in due if (record := tables.get(address))]
        for record in records:
            if record.state is State.DIRTY or (record.available and not record.offered):
                self._wait(record, Wait(str(error)))

    def _facts(
        self, record: Record, listing: Listing, domains: DomainListing, paused: bool
    ) -> LiveFacts:
        _, reading = self.discovery.recorded[record.address]
        known = reading.pins(record) and record.serial is not None
        unidentified = bool(reading.insertion) and not (reading.final or known)
        if record.failure is None and not unidentified:
            self.workers.forget_failures(record.address)
        return LiveFacts(
            host=self.host,
            listing=listing,
            domains=domains,
            lock_path=self.settings.lock_path(record.address),
            unidentified=unidentified,
            probe_fault=self.identifier.faults.get(record.address),
            paused=paused,
            delay_served=self.delays.served(record),
            retry_in=self.workers.retry_in(record.address),
            after_migration=record.after_migration,
        )

    def _step(self, record: Record, facts: LiveFacts) -> Wait:
        try:
            step = decide(record, facts, self.settings)
            if isinstance(step, Become):
                return self._become(record, step)
            if _worker_action(step):
                return self._start_worker(record, facts)
            record = self.publisher.if_out_of_date(record, facts.listing.provider)
            wait = step if isinstance(step, Wait) else self._tidy(record, step, facts)
            if wait.reason is None and (attributed := attribute(record, facts)):
                return self._become(record, attributed)
        except Unreachable as error:
            wait = Wait(str(error))
        return self._wait(record, wait)

    def _become(self, before: Record, step: Become) -> Wait:
        after = step.record
        released = before.state is State.IN_USE and after.state is State.DIRTY
        if released and before.server_uuid in self.unstarted:
            # A build whose guest never ran left no data to wait for.
            after = after.changed(skip_delay=True)
        self.ledger.swap(before, after, step.note)
        self.schedule.wake(before.address)
        return Wait(None)

    def _start_worker(self, record: Record, facts: LiveFacts) -> Wait:
        address, again = record.address, Wait(None, at_most=0)
        if not self.workers.has_room_for(address):
            record = self.publisher.if_out_of_date(record, facts.listing.provider)
            self._wait(record, Wait("a free worker: [pcicare] max_concurrent_cleans"))
            return Wait(None, at_most=self.settings.retry_interval, settled=True)
        # This reserves the device, and brings in a hold that was set in placement.
        decided_for, record = record.drive_id, self.publisher.synchronise(address)
        if record.drive_id != decided_for:
            return again
        action = _worker_action(decide(record, facts, self.settings))
        if action is None:
            return again
        if action in (Action.ERASE, Action.QUALIFY):
            if action is Action.ERASE:
                erasing = self.delays.saved(record).moved(State.CLEANING)
                note = f"by cleaner {record.cleaner}"
            else:
                erasing = qualification.at(record, qualification.RUNNING)
                note = "its qualification runs"
            with self.ledger.writing() as tables:
                # In one transaction with 'pause', which waits for what has begun.
                if tables.paused or tables.get(address) != record:
                    return again
                tables.put(erasing, note)
            record = erasing
        self.workers.start(self.new_task(action, facts.listing.device, record))
        return Wait(None, settled=True, at_most=_SHOW_ERASE_AFTER)

    def _tidy(self, record: Record, step: Act, facts: LiveFacts) -> Wait:
        if step.action is Action.REAP:
            self.reaper.call_for(record)
        elif facts.claim:
            with self.host.locked():
                # A server that is moving back here may have overtaken the facts.
                del facts.consumers
                if decide(record, facts, self.settings) == step:
                    self.host.drop_claim(record.address, facts.claim)
        return Wait(step.reason)

    def _wait(self, record: Record, wait: Wait) -> Wait:
        reason = wait.reason and text.one_line(wait.reason)
        noted = self.delays.saved(record).changed(
            waiting_for=reason, failed_migration=wait.failed_migration
        )
        written = noted != record and self.ledger.swap(record, noted)
        if written and reason and reason != record.waiting_for:
            LOG.info("Device %s waits for %s.", record.address, reason)
        return wait


def _worker_action(step: Step) -> Action | None:
    action = step.action if isinstance(step, Act) else None
    return action if action in _FOR_A_WORKER else None


def _must_stop(began: Record, now: Record | None, paused: bool) -> bool:
    if now is None or not now.present or now.drive_id != began.drive_id:
        return True
    if qualification.stage(began) == qualification.RUNNING:
        return paused or not qualification.is_same(began, now)
    return bool(now.hold) or (paused and began.state is State.CLEANING)
