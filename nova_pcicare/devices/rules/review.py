"""Brings the ledger into line with all of a host's slots.

The order matters. Claims and holds that the ledger missed were made on the drives
as it last saw them, so they are entered before any drive is moved.
"""

from __future__ import annotations

from collections.abc import Mapping, Set
import dataclasses
import time

from nova_pcicare.cleaners.registry import Registry
from nova_pcicare.devices import traits
from nova_pcicare.devices.rules import (
    assignment,
    decision,
    identity,
    recovery,
    reservations,
)
from nova_pcicare.devices.rules.decision import Become
from nova_pcicare.devices.rules.facts import Claim, Domain, Listing
from nova_pcicare.devices.rules.identity import Match, Reading
from nova_pcicare.devices.rules.record import Drives, Inspect, Record
from nova_pcicare.devices.rules.settings import Settings
from nova_pcicare.devices.rules.states import State


@dataclasses.dataclass
class Review:
    drives: Drives
    cleaners: Registry
    settings: Settings
    seen: Mapping[str, Listing]
    readings: Mapping[str, Reading]
    claims: Mapping[str, Claim]
    #: Slots that this process has not yet compared with placement.
    unchecked: Set[str]
    #: Listed only if a device may be trusted unseen, and libvirt answered.
    domains: Mapping[str, Domain] | None

    def run(self) -> None:
        drives = self.drives
        before = self._list_slots()
        managed = [address for address in self.seen if before[address].cleaner]
        checking = [address for address in managed if address in self.unchecked]
        reasons = [
            recovery.missed_tenants(before[at], self.seen[at]) for at in checking
        ]
        missed = next(filter(None, reasons), None)
        found = {at: self._missed_traits(before[at]) for at in managed}

        self._enter_decisions(found)
        for address, claim in self.claims.items():
            stored = drives.in_slots.get(address)
            if stored.cleaner if stored else claim.serial is not None:
                assignment.adopt(drives, address, claim)
        changes = identity.follow(drives, self.readings)
        self._enter_decisions(found)
        if missed:
            for drive in drives.departed.copy().values():
                self._take(recovery.distrust(drive, True, missed, False))
        for address in managed:
            returned = self.readings[address].present and not before[address].present
            self._account(address, changes, returned, missed)
        assignment.compare(drives, self.claims)

    def _take(self, step: Become | None) -> None:
        if step:
            self.drives.update(step.record, step.note)

    def _list_slots(self) -> dict[str, Record]:
        """Give each listed slot a record and its cleaner. Return them as they were."""
        stored = self.drives.in_slots.copy()
        for address, record in stored.items():
            if address not in self.seen and (record.present or record.shown):
                self.drives.put(
                    # Nova strips our traits from a provider that it keeps.
                    _absent(record).changed(offered=False, shown=()),
                    "nova no longer lists it as a one-time-use device; "
                    "its record is kept",
                )
        before = {}
        for address, listing in self.seen.items():
            record = stored.get(address) or Record(
                address, State.UNMANAGED, time.time()
            )
            record = record.changed(
                cleaner=self.cleaners.name_for(listing.device),
                resource_class=listing.device.resource_class or None,
            )
            before[address], note = record, None
            if record.cleaner is None and address in self.unchecked:
                step = reservations.unmanaged(record.changed(present=True))
                record, note = step.record, step.note
            elif record.cleaner and record.present != self.readings[address].present:
                back = record.changed(present=True, waiting_for=None)
                note = "its slot is empty" if record.present else "its slot is filled"
                record = _absent(record) if record.present else back
            if record != stored.get(address) or note:
                self.drives.put(record, note)
        return before

    def _missed_traits(self, record: Record) -> frozenset[str]:
        provider = self.seen[record.address].provider
        found = provider.traits & traits.REQUESTS if provider else frozenset()
        if record.address in self.unchecked:
            found |= recovery.missed_traits(record, provider)
        return found

    def _enter_decisions(self, found: Mapping[str, Set[str]]) -> None:
        for address, names in found.items():
            if names:
                self._take(
                    reservations.hold_from_traits(self.drives.in_slots[address], names)
                )
            if traits.PAUSED in names or traits.PAUSE_REQUESTED in names:
                self.drives.paused = True

    def _account(
        self,
        address: str,
        changes: identity.Changes,
        returned: bool,
        missed: str | None,
    ) -> None:
        record, reading = self.drives.in_slots[address], self.readings[address]
        unchecked = address in self.unchecked
        if record.state is State.UNMANAGED:
            self._take(self._enrol(record, address in changes.vacated, missed))
        elif unchecked or returned or address in changes.arrived:
            self._take(
                self._recheck(record, returned or address in changes.arrived, missed)
            )
        record = self.drives.in_slots[address]
        if record.written_off and reading.match(record) is Match.SAME:
            record = record.changed(written_off=False)
            self._take(
                Become(record, f"it is back, though retired as {record.retired}")
            )
        unsure = reading.match(record) is Match.UNKNOWN and not reading.final
        on_offer = record.available or (record.kept_for and record.verified)
        if unsure and on_offer and (unchecked or reading.insertion):
            # Bound to vfio-pci, it could be another drive by now.
            note = "its serial number will be checked before it is used"
            self._take(Become(record.changed(inspect=Inspect.IDENTITY), note))

    def _enrol(self, record: Record, replaces: bool, missed: str | None) -> Become:
        listing, suspicion = self.seen[record.address], None
        careful = self.settings.hold_unknown != "never"
        if replaces and careful and not self.cleaners.scans(listing.device):
            suspicion = "it took another drive's place, and no cleaner can read it"
        elif missed and listing.provider and listing.provider.reserved:
            suspicion = missed
        unused = self.domains is not None and record.address not in self.domains
        return reservations.enrol(
            record,
            listing.provider,
            suspicion,
            trusted=not self.settings.clean_new_devices and unused and not replaces,
            inspects=self.cleaners.inspects(listing.device),
        )

    def _recheck(
        self, record: Record, was_away: bool, missed: str | None
    ) -> Become | None:
        listing = self.seen[record.address]
        provider, claim = listing.provider, self.claims.get(record.claimed_at or "")
        if record.replacing and listing.claim:
            # An old ledger may remember a request that has been carried out.
            noted = self.claims[record.address].serial
            if noted is None or noted == record.serial:
                asked = record.changed(replacing=None, trust=None)
                return Become(asked, "its request is stale: repeat 'device replace'")
        if claim and claim.server_uuid == record.server_uuid:
            return None
        touched = record.address in self.unchecked and recovery.touched_unseen(
            record, provider
        )
        if not (missed or was_away or (touched and record.state is not State.IN_USE)):
            return None
        if missed and provider and traits.NO_LEDGER not in provider.traits:
            reserved = provider.reserved or was_away
            if not self.settings.nova_reserves:
                reserved |= recovery.allocated_unseen(record, provider)
        else:
            reserved = reservations.reserved_by_others(record, provider)
        inspects = self.cleaners.inspects(listing.device)
        if not (missed or was_away) and listing.last_server == record.server_uuid:
            # Nova's row shows that no other server has had it.
            return recovery.distrust(record, reserved, None, inspects, untaken=True)
        return recovery.distrust(record, reserved, missed, inspects)


def _absent(record: Record) -> Record:
    return record.changed(present=False, waiting_for=decision.ABSENT)
