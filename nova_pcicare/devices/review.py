"""Brings the ledger into line with all of a host's slots, in one transaction.

The order matters. Claims and holds that the ledger missed were made on the drives
as it last saw them, so they are entered before any drive is moved.
"""

from collections.abc import Mapping, Set
import dataclasses
import time

from oslo_log import log as logging

from nova_pcicare import traits
from nova_pcicare.cleaners.roster import Roster
from nova_pcicare.devices import accounting, assignment, decision, identity, recovery
from nova_pcicare.devices.book import Book
from nova_pcicare.devices.decision import Become
from nova_pcicare.devices.host import Claim, Domain, Sighting
from nova_pcicare.devices.identifier import Match, Reading
from nova_pcicare.devices.policy import HoldUnknown, Policy
from nova_pcicare.devices.record import Look, Record
from nova_pcicare.devices.states import State

LOG = logging.getLogger(__name__)


@dataclasses.dataclass
class Review:
    book: Book
    roster: Roster
    policy: Policy
    seen: Mapping[str, Sighting]
    readings: Mapping[str, Reading]
    claims: Mapping[str, Claim]
    #: Slots that this process has not yet compared with placement.
    unvetted: Set[str]
    #: Listed only if a device may be trusted unseen, and libvirt answered.
    domains: Mapping[str, Domain] | None

    def run(self) -> None:
        book = self.book
        before = self._list_slots()
        managed = [address for address in self.seen if before[address].cleaner]
        vetting = [address for address in managed if address in self.unvetted]
        reasons = [recovery.missed_tenants(before[at], self.seen[at]) for at in vetting]
        missed = next(filter(None, reasons), None)
        found = {at: self._missed_traits(before[at]) for at in managed}

        self._enter_decisions(found)
        for address, claim in self.claims.items():
            stored = book.get(address)
            if stored.cleaner if stored else claim.serial is not None:
                assignment.adopt(book, address, claim)
        changes = identity.follow(book, self.readings)
        self._enter_decisions(found)
        if missed:
            for drive in book.departed():
                self._take(recovery.distrust(drive, True, missed, False))
        for address in managed:
            returned = self.readings[address].present and not before[address].present
            self._account(address, changes, returned, missed)
        assignment.compare(book, self.claims)

    def _take(self, step: Become | None) -> None:
        if step:
            self.book.put_drive(step.record, step.note)

    def _record(self, address: str) -> Record:
        record = self.book.get(address)
        assert record is not None
        return record

    def _list_slots(self) -> dict[str, Record]:
        """Give each listed slot a record and its cleaner. Return them as they were."""
        stored = self.book.records()
        for address, record in stored.items():
            if address not in self.seen and (record.present or record.shown):
                self.book.put(
                    # Nova strips our traits from a provider that it keeps.
                    _absent(record).changed(offered=False, shown=()),
                    "nova no longer lists it as a one-time-use device; "
                    "its record is kept",
                )
        before = {}
        for address, sighting in self.seen.items():
            record = stored.get(address) or Record(
                address, State.UNMANAGED, time.time()
            )
            record = record.changed(cleaner=self.roster.name_for(sighting.device))
            before[address], note = record, None
            if record.cleaner is None and address in self.unvetted:
                step = accounting.unmanaged(record.changed(present=True))
                record, note = step.record, step.note
            elif record.cleaner and record.present != self.readings[address].present:
                back = record.changed(present=True, waiting_for=None)
                note = "its slot is empty" if record.present else "its slot is filled"
                record = _absent(record) if record.present else back
            if record != stored.get(address) or note:
                self.book.put(record, note)
        return before

    def _missed_traits(self, record: Record) -> frozenset[str]:
        provider = self.seen[record.address].provider
        found = provider.traits & {traits.HOLD_REQUESTED} if provider else frozenset()
        if record.address in self.unvetted:
            found |= recovery.missed_traits(record, provider)
        return found

    def _enter_decisions(self, found: Mapping[str, Set[str]]) -> None:
        for address, names in found.items():
            if names:
                self._take(accounting.hold_from_traits(self._record(address), names))
            if traits.PAUSED in names and not self.book.paused:
                LOG.warning("Erasing is paused, as placement shows, until 'resume'.")
                self.book.paused = True

    def _account(
        self,
        address: str,
        changes: identity.Changes,
        returned: bool,
        missed: str | None,
    ) -> None:
        record, reading = self._record(address), self.readings[address]
        unvetted = address in self.unvetted
        if record.state is State.UNMANAGED:
            self._take(self._enrol(record, address in changes.vacated, missed))
        elif unvetted or returned or address in changes.arrived:
            self._take(
                self._vet(record, returned or address in changes.arrived, missed)
            )
        record = self._record(address)
        unsure = reading.match(record) is Match.UNKNOWN and not reading.final
        if unsure and record.available and (unvetted or reading.insertion):
            # Bound to vfio-pci, it could be another drive by now.
            note = "its serial number will be checked before it is used"
            self._take(Become(record.changed(look=Look.IDENTITY), note))

    def _enrol(self, record: Record, replaces: bool, missed: str | None) -> Become:
        sighting, suspicion = self.seen[record.address], None
        careful = self.policy.hold_unknown is not HoldUnknown.NEVER
        if replaces and careful and not self.roster.scans(sighting.device):
            suspicion = "it took another drive's place, and no cleaner can read it"
        elif missed and sighting.provider and sighting.provider.reserved:
            suspicion = missed
        unused = self.domains is not None and record.address not in self.domains
        return accounting.enrol(
            record,
            sighting.provider,
            suspicion,
            trusted=not self.policy.clean_new_devices and unused and not replaces,
            inspects=self.roster.inspects(sighting.device),
        )

    def _vet(self, record: Record, was_away: bool, missed: str | None) -> Become | None:
        sighting = self.seen[record.address]
        provider, claim = sighting.provider, self.claims.get(record.claimed_at or "")
        if record.replacing and sighting.claim:
            # An old ledger may remember a request that has been carried out.
            noted = self.claims[record.address].serial
            if noted is None or noted == record.serial:
                asked = record.changed(replacing=None, trust=None)
                return Become(asked, "its use as a replacement must be asked for again")
        if claim and claim.server_uuid == record.server_uuid:
            return None
        touched = record.address in self.unvetted and recovery.touched_unseen(
            record, provider
        )
        if not (missed or was_away or (touched and record.state is not State.IN_USE)):
            return None
        if missed and provider and traits.NO_LEDGER not in provider.traits:
            reserved = provider.reserved or was_away
        else:
            reserved = accounting.reserved_by_others(record, provider)
        return recovery.distrust(
            record, reserved, missed, self.roster.inspects(sighting.device)
        )


def _absent(record: Record) -> Record:
    return record.changed(present=False, waiting_for=decision.ABSENT)
