"""Brings the ledger into line with all of a host's slots.

The order matters. Claims and holds that the ledger missed were made on the drives
as it last saw them, so they are entered before any drive is moved.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence, Set
import dataclasses
from dataclasses import replace
import time

from nova_pcicare.cleaners.registry import Registry
from nova_pcicare.devices import traits
from nova_pcicare.devices.left_requests import LeftRequest
from nova_pcicare.devices.rules import (
    assignment,
    decision,
    evidence,
    gaps,
    identity,
    naming,
    reservations,
)
from nova_pcicare.devices.rules.contents import Exposure, Gap
from nova_pcicare.devices.rules.drive import Become, Drive, Drives, Hold
from nova_pcicare.devices.rules.facts import Claim, Domain, Listing
from nova_pcicare.devices.rules.identity import Match, Reading
from nova_pcicare.devices.rules.settings import Settings
from nova_pcicare.devices.rules.slot import Slot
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
    left_requests: Sequence[LeftRequest]

    def run(self) -> str | None:
        """Return why the journal may lack some of the host's tenants, if it may."""
        drives = self.drives
        were_away = {drive.drive_id for drive in drives.all() if not drive.present}
        slots_before = {at for at, d in drives.in_slots.items() if d.present}
        before = self._list_slots()
        managed = [at for at in self.seen if before[at].slot.cleaner]
        checking = [at for at in managed if at in self.unchecked]
        reasons = [evidence.missed_tenants(before[a], self.seen[a]) for a in checking]
        self._missed = next(filter(None, reasons), None)
        self._new_host = bool(checking) and evidence.host_is_new(
            drives.all(), self.seen.values()
        )
        found = {at: self._missed_traits(before[at]) for at in managed}

        for address, claim in self.claims.items():
            stored = drives.in_slots.get(address)
            if stored.slot.cleaner if stored else claim.serial is not None:
                assignment.adopt(drives, address, claim)
        self._enter_decisions(found, self.left_requests)
        # As each drive was, in whichever slot it turns out to be.
        last_seen = {drive.drive_id: drive for drive in drives.all()}
        changes = identity.follow(drives, self.readings)
        self._enter_decisions(found, ())
        self._hold_those_just_named(last_seen)

        filled = {at for at, reading in self.readings.items() if reading.present}
        self._rearranged = bool(changes.arrived or changes.vacated) or bool(
            slots_before and filled != slots_before
        )
        self._doubt_those_away(were_away)
        for address in managed:
            drive = drives.in_slots[address]
            if drive.state is State.UNMANAGED:
                self._take(self._enrol(drive, address in changes.vacated))
            else:
                earlier = last_seen.get(drive.drive_id, drive)
                moved = drive.drive_id in were_away or address in changes.arrived
                self._account(drive, earlier, moved)
        self._miss_those_gone()
        assignment.compare(drives, self.claims)
        unheard_of = any(
            evidence.is_stranger(before[a], self.seen[a]) for a in checking
        )
        gone = evidence.RECORDS_GONE if self._new_host else None
        return self._missed or gone or ("the ledger was lost" if unheard_of else None)

    def _take(self, step: Become | None) -> None:
        if step:
            self.drives.update(step.drive, step.note)

    def _list_slots(self) -> dict[str, Drive]:
        """Give each listed slot a drive and its cleaner. Return them as they were."""
        stored = self.drives.in_slots.copy()
        for address, drive in stored.items():
            if address not in self.seen and (drive.present or drive.slot.shown):
                # Nova strips our traits from a provider that it keeps.
                slot = replace(drive.slot, offered=False, shown=())
                self.drives.put(
                    _absent(replace(drive, slot=slot)),
                    "nova no longer lists it as a one-time-use device; "
                    "its record is kept",
                )
        before = {}
        for address, listing in self.seen.items():
            drive = stored.get(address) or Drive(Slot(address), since=time.time())
            cleaner = self.cleaners.name_for(listing.device)
            slot = replace(
                drive.slot,
                cleaner=cleaner,
                resource_class=listing.device.resource_class or None,
                is_storage=listing.device.is_storage,
                copyable=self.cleaners.copies(listing.device),
            )
            drive = drive if slot == drive.slot else replace(drive, slot=slot)
            before[address], note = drive, None
            if cleaner is None and address in self.unchecked:
                step = reservations.unmanaged(drive)
                drive, note = step.drive, step.note
            elif cleaner and drive.present != self.readings[address].present:
                back = replace(drive, present=True, waiting_for=None)
                note = "its slot is empty" if drive.present else "its slot is filled"
                drive = _absent(drive) if drive.present else back
            self.drives.put(drive, note)
        return before

    def _missed_traits(self, drive: Drive) -> frozenset[str]:
        provider = self.seen[drive.address].provider
        found = provider.traits & traits.REQUESTS if provider else frozenset()
        if drive.address in self.unchecked:
            found |= evidence.missed_traits(drive.slot, provider)
        if drive.hold and provider and traits.MANAGED not in provider.traits:
            # Under a ledger of format 1, HELD alone stood for either kind of hold.
            found |= {traits.PRECAUTION}
        return found

    def _enter_decisions(
        self, found: Mapping[str, Set[str]], requests: Sequence[LeftRequest]
    ) -> None:
        drives = self.drives
        for request in requests:
            if request.device is None:
                drives.paused = True
                why = f": {request.reason}" if request.reason else ""
                for drive in drives.in_slots.copy().values():
                    drives.put(
                        drive, f"erasing was paused (by {request.operator}{why})"
                    )
                continue
            for drive in naming.drives_to_hold(drives.all(), request.device):
                step = reservations.hold(drive, Hold(request.reason, requested=True))
                drives.update(step.drive, f"{step.note} (by {request.operator})")
        shown = {name for names in found.values() for name in names}
        drives.paused |= not shown.isdisjoint({traits.PAUSED, traits.PAUSE_REQUESTED})
        self._hold_those_named(drives.awaited | traits.held_drives_in(shown))
        for address, names in found.items():
            self._take(reservations.hold_from_traits(drives.in_slots[address], names))

    def _hold_those_named(self, names: frozenset[str]) -> None:
        """A name that fits no drive is kept until one comes that it fits."""
        met = set()
        for drive in self.drives.all() if names else ():
            if drive.serial and (name := traits.held_drive(drive.serial)) in names:
                met.add(name)
                self._take(reservations.hold_from_traits(drive, {traits.HELD}))
        self.drives.awaited = names - met

    def _hold_those_just_named(self, last_seen: Mapping[str, Drive]) -> None:
        """A hold follows a serial number, which on vfio-pci is read only later."""
        drives = self.drives.all()
        holds = {n: d.hold for d in drives for n in reservations.held_names(d)}
        for drive in drives if holds else ():
            earlier = last_seen.get(drive.drive_id)
            is_new = not (earlier and earlier.serial) and not drive.held_on_request
            hold = drive.serial and holds.get(traits.held_drive(drive.serial))
            if is_new and hold:
                self._take(reservations.hold(drive, hold))

    def _doubt_those_away(self, were_away: Set[str]) -> None:
        """What the ledger missed may have happened to drives that are not here now."""
        why = self._missed or (self._new_host and evidence.RECORDS_GONE)
        for drive in self.drives.all() if why else ():
            left_clean = drive.drive_id in were_away and not drive.contents.has_data
            if why and not (drive.present or left_clean or self._is_claimed(drive)):
                wanted = bool(self._missed) or evidence.has_tenants_data(drive)
                self.drives.update(gaps.opened(drive, Gap(Exposure.AWAY, why, wanted)))

    def _miss_those_gone(self) -> None:
        """While a slot has yet to be probed, a drive may only have moved there."""
        drives = self.drives
        unread = any(
            identity.is_anonymous(drive) and drive.state is not State.QUARANTINED
            for address, drive in drives.in_slots.items()
            if address in self.readings and not self.readings[address].final
        )
        for drive in drives.all():
            reading = self.readings.get(drive.address)
            pulled = reading and not reading.present
            if not (drive.present or drive.sighting.missed) and (pulled or not unread):
                sighting = replace(drive.sighting, missed=True, settled_in=None)
                drives.update(replace(drive, sighting=sighting))

    def _enrol(self, drive: Drive, replaces: bool) -> Become:
        listing, suspicion = self.seen[drive.address], None
        careful = self.settings.hold_unknown != "never"
        if replaces and careful and not self.cleaners.scans(listing.device):
            suspicion = "it took another drive's place, and no cleaner can read it"
        elif self._missed and listing.provider and listing.provider.reserved:
            suspicion = self._missed
        unused = self.domains is not None and drive.address not in self.domains
        return reservations.enrol(
            replace(drive, gap=None),
            listing.provider,
            suspicion,
            trusted=not self.settings.clean_new_devices and unused and not replaces,
            inspects=self.cleaners.inspects(listing.device),
        )

    def _is_claimed(self, drive: Drive) -> bool:
        claim = self.claims.get(drive.claimed_at or "")
        return bool(claim and claim.server_uuid == drive.server_uuid)

    def _account(self, drive: Drive, last_seen: Drive, moved: bool) -> None:
        """Open any gap that the drive has had, and close it if nothing need be read."""
        reading, stored = self.readings[drive.address], drive
        is_it = reading.match(drive) is Match.SAME and not drive.sighting.doubt
        for gap in filter(None, self._gaps(drive, last_seen, moved)):
            drive = gaps.opened(drive, gap)
        if drive.address in self.unchecked:
            drive = self._without_stale_facts(drive)
        if drive is not stored:
            self.drives.put(drive)
        if drive.retirement and drive.retirement.written_off and is_it:
            back = replace(drive.retirement, written_off=False)
            drive = replace(drive, retirement=back)
            self.drives.put(drive, f"it is back, though retired as {back.fate}")
        if drive.gap and is_it:
            sealed = drive.seal.can_tell and drive.gap.exposure < Exposure.USED
            self._take(None if sealed else gaps.closed(drive, None))

    def _gaps(self, drive: Drive, last_seen: Drive, moved: bool) -> list[Gap | None]:
        listing, reading = self.seen[drive.address], self.readings[drive.address]
        claimed = self._is_claimed(drive)
        found: list[Gap | None] = []
        if reading.present and claimed:
            stores = self.cleaners.stores_data(listing.device)
            found.append(
                evidence.under_claim(
                    last_seen, reading, moved, stores, self._rearranged
                )
            )
        elif reading.present:
            found.append(evidence.on_bus(last_seen, reading.insertion, moved))
        if drive.address not in self.unchecked or claimed:
            return found
        gap = evidence.in_records(
            drive, listing, self._missed, self._new_host, self.settings.nova_reserves
        )
        on_offer = drive.state is State.CLEAN or drive.give_back
        if on_offer and reading.insertion is None and not reading.final:
            # Bound to vfio-pci, it could be another drive by now.
            found.append(Gap(Exposure.UNWATCHED, "nothing shows that it stayed"))
        return [*found, gap] if gap.exposure or on_offer else found

    def _without_stale_facts(self, drive: Drive) -> Drive:
        if self._missed and self._is_claimed(drive):
            # Its own guest may have run since the seal was made.
            drive = replace(drive, seal=drive.seal.broken())
        claim = self.claims.get(drive.address)
        # An old ledger may remember a request that has been carried out.
        if drive.orders.replacing and claim and claim.serial in (None, drive.serial):
            drive = assignment.without_replacing(drive)
            self.drives.put(drive, "its request is stale: repeat 'device replace'")
        return drive


def _absent(drive: Drive) -> Drive:
    return replace(drive, present=False, waiting_for=decision.ABSENT)
