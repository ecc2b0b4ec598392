"""What the judge forgives: the cases of which no host can have evidence.

Each function is called as a record is destroyed, or as a drive is written unseen.
"""

from nova_pcicare.devices import traits
from nova_pcicare.devices.rules.drive import Drives

#: The tenant of bytes that the host's root user wrote on a clean drive.
ROOT = "root"


def _ledger(world):
    ledger = world.reconciler.ledger
    if not ledger.path.exists():
        return Drives({}, {}, paused=False)
    with ledger.reading() as tables:
        return tables.drives()


def _shown(world, records):
    """The traits in placement, but for those that the ledger has seen and overruled."""
    as_seen = {(r.slot.provider_uuid, r.slot.generation) for r in records if r.present}
    return {
        name
        for slot in world.slots.values()
        if slot.listed and slot.provider
        if (slot.provider.uuid, slot.provider.generation) not in as_seen
        for name in slot.provider.traits
    }


def forget_decisions(world, drives):
    """A hold or a pause that is in neither the ledger nor placement is gone."""
    ledger = _ledger(world)
    records, left = ledger.all(), {r.device for r in world.requests_left}
    shown = _shown(world, records) | ledger.awaited
    for drive in drives:
        drive.held &= (
            any(r.held_on_request and r.serial == drive.serial for r in records)
            or traits.held_drive(drive.serial) in shown
            or drive.serial in left
        )
    world.paused &= ledger.paused or traits.PAUSED in shown or None in left


def forget_loan(world, drive):
    """On a drive that had data, only a seal or an empty slot can show a write."""
    records = [r for r in _ledger(world).all() if r.serial == drive.serial]
    claims = [s.claim for s in world.slots.values() if s.claim and s.expected is drive]
    had_data = claims or any(r.contents.has_data or r.attempt.began for r in records)
    sealed = drive.counts and any(
        r.seal.can_tell and set(claims) <= {r.server_uuid} for r in records
    )
    if drive.lent and had_data and not sealed:
        drive.tenant, drive.wanted_until = next(iter(claims), "its last server"), 0


def forget_roots_write(world, drive):
    """On a drive that never left, only a seal that moves and can be read shows it."""
    if drive.tenant == ROOT:
        records = [r for r in _ledger(world).all() if r.serial == drive.serial]
        sealed = all(r.seal.can_tell for r in records)
        if drive.mute or not (drive.counts and sealed):
            drive.tenant = None


def forget_unstarted_claims(world):
    """Without our record of it, a claimed drive's writes may be its guest's."""
    for slot in world.slots.values():
        if slot.claim and slot.expected.tenant == ROOT:
            slot.expected.tenant = None


def passes_for_its_twin(world, slot):
    """Only a lost ledger knew of two such drives, and the right one was hidden."""
    right = slot.expected
    is_twin = slot.drive is not right and slot.drive.serial == right.serial
    return world.has_lost_a_ledger and is_twin and right.was_hidden
