"""What a provider in placement says of a drive, and what it should say."""

from __future__ import annotations

from collections.abc import Set
from dataclasses import replace

from nova_pcicare.devices import traits
from nova_pcicare.devices.rules import give_back, lifecycle, qualification, states
from nova_pcicare.devices.rules.drive import Become, Drive, Hold, Inspect
from nova_pcicare.devices.rules.facts import Listing, Offer, Provider
from nova_pcicare.devices.rules.lifecycle import Change
from nova_pcicare.devices.rules.settings import Settings
from nova_pcicare.devices.rules.slot import Slot
from nova_pcicare.devices.rules.states import State
from nova_pcicare.text import MAX_LINE

#: Nova sets a new provider's inventory and then its traits. Anything more, such
#: as an allocation, takes the generation past this.
UNUSED_GENERATION = 2


def reserved_by_others(slot: Slot, provider: Provider | None) -> bool:
    """Is the slot reserved, and not only by us? Only a managed slot can be."""
    if provider is None or not provider.reserved or traits.NO_LEDGER in provider.traits:
        return False
    return slot.offered or traits.MANAGED not in slot.shown


def enrol(
    drive: Drive,
    provider: Provider | None,
    suspicion: str | None,
    trusted: bool,
    inspects: bool,
) -> Become:
    """Take on an unknown drive. A ``suspicion`` holds it, whatever is on it."""
    if drive.present:
        drive = lifecycle.distrusted(drive, "it is new to the ledger")
    if suspicion is None and reserved_by_others(drive.slot, provider):
        suspicion = "it was already reserved when first seen"
    if suspicion or drive.hold:
        hold = drive.hold or Hold(f"{suspicion}, so someone may want its data")
        held = lifecycle.after(Change.ENROL, replace(drive, hold=hold))
        return Become(held, hold.reason)
    drive = lifecycle.after(Change.ENROL, drive)
    note = "it is new, and will be cleaned before its first tenant"
    if trusted:
        drive = lifecycle.trusted(drive, "it is new, and clean_new_devices is false")
        note = "it is new, and trusted because clean_new_devices is false"
    enrolled = replace(
        drive,
        slot=replace(drive.slot, offered=not (provider and provider.reserved)),
        pristine=provider is None or provider.generation <= UNUSED_GENERATION,
        inspect=Inspect.FIRST if inspects else None,
    )
    return Become(enrolled, note)


def hold_from_traits(drive: Drive, found: Set[str]) -> Become | None:
    """Take on a hold that placement shows, unless the drive has as strong a one."""
    stops_erasing = traits.HOLD_REQUESTED in found and qualification.is_pending(drive)
    if drive.held_on_request and not stops_erasing:
        return None
    if traits.HOLD_REQUESTED in found:
        return hold(drive, Hold("by 'openstack pcicare device hold'", True))
    if traits.HELD in found and traits.PRECAUTION not in found:
        return hold(drive, Hold("by an operator, as placement shows", True))
    if traits.HELD in found and not drive.hold:
        return hold(drive, Hold("as a precaution, as placement shows"))
    return None


def held_names(drive: Drive) -> set[str]:
    """Return the trait that names a drive which is held on request, if any."""
    if drive.serial and drive.held_on_request:
        return {traits.held_drive(drive.serial)}
    return set()


def hold(drive: Drive, new: Hold) -> Become:
    """A second request must not hide why the first was made."""
    note, old = f"on hold: {new.reason}", drive.hold
    if old and old.requested:
        known = f"; {new.reason}; " in f"; {old.reason}; "
        both = old.reason if known else f"{old.reason}; {new.reason}"
        new = Hold(both[:MAX_LINE], True)
    return Become(lifecycle.held(drive, new), note)


def _outside_hold(drive: Drive, provider: Provider | None) -> Become | None:
    """Turn what someone else did in placement into a hold."""
    if provider is None:
        return None
    if traits.HOLD_REQUESTED in provider.traits:
        return hold_from_traits(drive, {traits.HOLD_REQUESTED})
    slot, why = drive.slot, "someone else reserved it in placement"
    if slot.offered and not drive.hold and reserved_by_others(slot, provider):
        return hold(replace(drive, slot=replace(slot, offered=False)), Hold(why))
    return None


def unmanaged(drive: Drive) -> Become:
    disowned = replace(
        lifecycle.after(Change.DISOWN, drive),
        present=True,
        slot=replace(drive.slot, offered=False, shown=()),
        waiting_for="a cleaner: none in [pcicare] cleaners supports it",
    )
    return Become(
        lifecycle.distrusted(disowned, "no cleaner looks after it"),
        "no cleaner supports it, so it stays reserved after use, as with stock "
        "nova. Set [pcicare] cleaner_command or cleaners to have it cleaned.",
    )


def with_listing(drive: Drive, listing: Listing, settings: Settings) -> Become:
    """Return the drive with what nova and placement show of its slot."""
    held = _outside_hold(drive, listing.provider) if drive.slot.cleaner else None
    drive = held.drive if held else drive
    for server in (listing.last_server, listing.claim):
        if server and server not in drive.slot.claimants:
            drive = replace(drive, slot=drive.slot.claimed_by(server))
    drive = with_provider(drive, listing.provider, settings)
    return Become(drive, held.note if held else "")


def with_provider(drive: Drive, provider: Provider | None, settings: Settings) -> Drive:
    """Return the drive with what placement shows of its slot."""
    slot, available = drive.slot, drive.available
    if slot.offered and not (available or settings.observe_only):
        # On disk before we reserve it, or we would take that for a stranger's.
        slot = replace(slot, offered=False)
    if provider:
        shown = traits.ours(provider.traits)
        slot = replace(slot, provider_uuid=provider.uuid, shown=tuple(sorted(shown)))
        # In use, its generation tells us nothing, and is not worth a write in a boot.
        if drive.state is not State.IN_USE or shown & {traits.HELD, traits.PAUSED}:
            offered = not provider.reserved and (slot.offered or available)
            slot = replace(slot, generation=provider.generation, offered=offered)
    return drive if slot == drive.slot else replace(drive, slot=slot)


def offer_for(
    drive: Drive,
    provider: Provider | None,
    settings: Settings,
    paused: bool,
    awaited: Set[str],
) -> Offer | None:
    """Return what placement should say, or None to leave the device to nova."""
    if drive.state is State.UNMANAGED or settings.observe_only:
        return None
    found = provider.traits if provider else frozenset()
    on_request = drive.held_on_request
    applies = {
        traits.MANAGED: True,
        traits.PAUSABLE: True,
        traits.STORAGE: drive.slot.is_storage,
        traits.COPYABLE: drive.slot.copyable,
        traits.HELD: drive.hold,
        traits.PRECAUTION: drive.hold and not on_request,
        traits.HOLD_REQUESTED: traits.HOLD_REQUESTED in found and not on_request,
        traits.QUARANTINED: drive.state is State.QUARANTINED,
        traits.PAUSED: paused,
        traits.PAUSE_REQUESTED: traits.PAUSE_REQUESTED in found and not paused,
        traits.CLEANING: qualification.is_erasing(drive),
        traits.RETIRED: drive.status == states.RETIRED,
    }
    ours = {trait for trait, wanted in applies.items() if wanted}
    ours |= held_names(drive) | give_back.traits_of(drive)
    return Offer(not drive.available, frozenset({*ours, *awaited, *drive.traits}))
