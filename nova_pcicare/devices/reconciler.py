"""Takes each device one step further, from facts alone."""

from collections.abc import Callable
import contextlib
import time

from oslo_log import log as logging

from nova_pcicare import text, traits
from nova_pcicare.cleaners.roster import Roster
from nova_pcicare.devices import crew, decision, facts
from nova_pcicare.devices.decision import Act, Action, Become, Wait
from nova_pcicare.devices.delays import Delays
from nova_pcicare.devices.host import Host, Offer, Provider, Sighting, Unreachable
from nova_pcicare.devices.identifier import Identifier
from nova_pcicare.devices.ledger import Ledger, LedgerError
from nova_pcicare.devices.observer import Observer
from nova_pcicare.devices.policy import Policy
from nova_pcicare.devices.reaper import Reaper
from nova_pcicare.devices.record import Record
from nova_pcicare.devices.register import Register
from nova_pcicare.devices.schedule import Schedule
from nova_pcicare.devices.states import State
from nova_pcicare.devices.work import Work

LOG = logging.getLogger(__name__)

_SLOW_WORK = (Action.ERASE, Action.INSPECT, Action.IDENTIFY, Action.REHEARSE)


class Reconciler:
    def __init__(
        self,
        host: Host,
        roster: Roster,
        policy: Policy,
        observer: Observer,
        clock: Callable[[], float] = time.monotonic,
        spawn: crew.Spawn = crew.spawn_daemon,
    ) -> None:
        self.ledger = Ledger(policy.state_dir, policy.host, policy.history_per_device)
        self.schedule = Schedule(clock)
        self._identifier = Identifier(host, roster)
        self.register = Register(
            self.ledger,
            host,
            roster,
            self._identifier,
            policy,
            observer,
            self.schedule.wake,
        )
        self.crew = crew.Crew(policy, self.schedule, clock, spawn)
        self._host = host
        self._roster = roster
        self._policy = policy
        self._observer = observer
        self._delays = Delays(policy, clock)
        self._reaper = Reaper(host, policy, clock, spawn)
        self._doubted: set[str] = set()
        #: Servers whose builds this process began, and has not seen start a guest.
        self.unstarted: set[str] = set()

    def doubt(self, address: str) -> None:
        """Have a device's provider read afresh, whatever nova's cache says."""
        self._doubted.add(address)
        self.schedule.wake(address)

    def watch_hardware(self) -> None:
        """Wake each slot that no longer reads as it did."""
        with contextlib.suppress(Unreachable):
            self._host.poll()
        for address, (sighting, reading) in self.register.recorded.items():
            if self._identifier.read(sighting.device) != reading:
                self.schedule.wake(address)

    def run_pass(self) -> None:
        """Give each device that is due one step.

        Only one, so that an erase rests on facts read after the device was
        marked dirty, and so after the last moment at which a guest could get it.
        """
        due = self.schedule.take_due()
        # Read first: a worker that ends after this is seen in the next pass.
        busy = self.crew.busy()
        try:
            sightings, records, paused = self._survey(due)
        except BaseException:
            self.schedule.defer(due)
            raise
        self._observer.surveyed(records.values(), paused)
        domains = facts.DomainListing(self._host)
        for address, work in busy.items():
            if _must_stop(work.record, records.get(address), paused):
                work.stopping.set()
        for address in sorted(due):
            record = records.get(address)
            wait = Wait(None, settled=True)
            try:
                if record and record.cleaner and address not in busy:
                    wait = self._advance(record, sightings[address], domains, paused)
            except Exception:
                LOG.exception("Device %s stays as it is, and is tried again.", address)
                wait = Wait(None, at_most=self._policy.retry_interval, settled=True)
            self.schedule.defer([address], wait.settled, wait.at_most)

    def _survey(
        self, due: set[str]
    ) -> tuple[dict[str, Sighting], dict[str, Record], bool]:
        with self._host.locked():
            try:
                sightings = self._host.sightings()
            except Unreachable as error:
                self._explain_outage(due, error)
                raise
            try:
                records = self.register.settle(sightings)
            except LedgerError:
                self._observer.surveyed(None, False)
                self._reserve_without_ledger(sightings)
                raise
        seen = {sighting.device.address: sighting for sighting in sightings}
        return seen, records, self.register.paused

    def _explain_outage(self, due: set[str], error: Unreachable) -> None:
        with self.ledger.reading() as book:
            records = [record for address in due if (record := book.get(address))]
        for record in records:
            if record.state is State.DIRTY or (record.available and not record.offered):
                self._note_wait(record, Wait(str(error)))

    def _reserve_without_ledger(self, sightings: list[Sighting]) -> None:
        free = [
            seen for seen in sightings if seen.provider and not seen.provider.reserved
        ]
        for address in self.register.withhold_all(free):
            fresh = self._host.refresh(address)
            self._host.publish(address, self.register.withhold_all([fresh])[address])

    def _advance(
        self,
        record: Record,
        sighting: Sighting,
        domains: facts.DomainListing,
        paused: bool,
    ) -> Wait:
        address = record.address
        _, reading = self.register.recorded[address]
        unidentified = bool(reading.insertion) and not (
            reading.final or reading.pins(record)
        )
        if record.failure is None and not unidentified:
            self.crew.forgive(address)
        known = facts.LiveFacts(
            host=self._host,
            sighting=sighting,
            domains=domains,
            lock_path=self._policy.lock_path(address),
            unidentified=unidentified,
            paused=paused,
            delay_served=self._delays.served(record),
            retry_in=self.crew.retry_in(address),
            after_migration=record.after_migration,
        )
        try:
            step = decision.decide(record, known, self._policy)
            if isinstance(step, Become):
                self.ledger.swap(record, self._owing(record, step.record), step.note)
                self.schedule.wake(address)
                return Wait(None)
            if isinstance(step, Act) and step.action in _SLOW_WORK:
                return self._begin_work(record, known)
            if self._out_of_date(record, sighting.provider):
                record = self.synchronise(address)
            wait = step if isinstance(step, Wait) else self._tidy(record, step, known)
        except Unreachable as error:
            wait = Wait(str(error))
        self._note_wait(record, wait)
        return wait

    def _owing(self, before: Record, after: Record) -> Record:
        """A build whose guest never ran left no data to wait for."""
        released = before.state is State.IN_USE and after.state is State.DIRTY
        if released and before.server_uuid in self.unstarted:
            return after.changed(skip_delay=True)
        return after

    def _begin_work(self, record: Record, known: facts.LiveFacts) -> Wait:
        address = record.address
        if not self.crew.has_room_for(address):
            if self._out_of_date(record, known.sighting.provider):
                record = self.synchronise(address)
            self._note_wait(record, Wait("its turn: [pcicare] max_concurrent_cleans"))
            return Wait(None, at_most=self._policy.retry_interval, settled=True)
        # This reserves the device, and brings in a hold that was set in placement.
        decided_for, record = record.drive_id, self.synchronise(address)
        if record.drive_id != decided_for:
            return Wait(None, at_most=0)
        step = decision.decide(record, known, self._policy)
        if not (isinstance(step, Act) and step.action in _SLOW_WORK):
            return Wait(None, at_most=0)
        if step.action is Action.ERASE:
            cleaning = self._delays.saved(record).moved(State.CLEANING)
            with self.ledger.writing() as book:
                # In one transaction with 'pause', which waits for what has begun.
                if book.paused or book.get(address) != record:
                    return Wait(None, at_most=0)
                book.put(cleaning, f"by cleaner {record.cleaner}")
            record = cleaning
        work = Work(
            self.ledger,
            self._roster,
            self._identifier,
            self._policy,
            self._observer,
            known.sighting.device,
            record,
        )
        tasks = {
            Action.ERASE: work.clean,
            Action.INSPECT: work.inspect,
            Action.IDENTIFY: work.identify,
        }
        self.crew.start(work, tasks.get(step.action, work.rehearse))
        return Wait(None, settled=True)

    def synchronise(self, address: str) -> Record:
        """Read a device's provider afresh, and make it say what the ledger says."""
        # Off the lock, an update under way would write its old copy back.
        with self._host.locked():
            sighting = self._host.refresh(address)
            self._doubted.discard(address)
            record = self.register.settle_one(sighting)
            offer = self.register.offer_for(record, sighting.provider)
            if offer is None or not _differs(offer, sighting.provider):
                return record
            provider = self._host.publish(address, offer)
            record = self.register.published({address: provider}).get(address, record)
        if record.offered and sighting.provider and sighting.provider.reserved:
            LOG.info("Device %s is unreserved, and can be scheduled.", address)
        return record

    def _out_of_date(self, record: Record, provider: Provider | None) -> bool:
        offer = self.register.offer_for(record, provider)
        if offer is None:
            return False
        return record.address in self._doubted or _differs(offer, provider)

    def _tidy(self, record: Record, step: Act, known: facts.LiveFacts) -> Wait:
        if step.action is Action.REAP:
            self._reaper.call_for(record)
        elif known.claim:
            with self._host.locked():
                # A server that is moving back here may have overtaken the facts.
                del known.consumers
                if decision.decide(record, known, self._policy) == step:
                    self._host.drop_claim(record.address, known.claim)
        return Wait(step.reason)

    def _note_wait(self, record: Record, wait: Wait) -> None:
        reason = wait.reason and text.one_line(wait.reason)
        noted = self._delays.saved(record).changed(
            waiting_for=reason, failed_migration=wait.failed_migration
        )
        if noted == record or not self.ledger.swap(record, noted):
            return
        if reason and reason != record.waiting_for:
            LOG.info("Device %s waits for %s.", record.address, reason)


def _must_stop(began: Record, now: Record | None, paused: bool) -> bool:
    if now is None or not now.present or now.drive_id != began.drive_id or now.hold:
        return True
    return paused and began.state is State.CLEANING


def _differs(offer: Offer, provider: Provider | None) -> bool:
    if provider is None or provider.reserved != offer.reserved:
        return True
    stale = (provider.traits & traits.OURS) - offer.traits
    return bool(stale or offer.traits - provider.traits)
