"""What a provider in placement says of a device, and what it should say."""

from __future__ import annotations

from collections.abc import Set

from nova_pcicare.devices import traits
from nova_pcicare.devices.rules import qualification, states
from nova_pcicare.devices.rules.decision import Become
from nova_pcicare.devices.rules.facts import Listing, Offer, Provider
from nova_pcicare.devices.rules.record import Inspect, Record
from nova_pcicare.devices.rules.settings import Settings
from nova_pcicare.devices.rules.states import State

#: Nova sets a new provider's inventory and then its traits. Anything more, such
#: as an allocation, takes the generation past this.
UNUSED_GENERATION = 2


def reserved_by_others(record: Record, provider: Provider | None) -> bool:
    """Is the slot reserved, and not only by us? Only a managed slot can be."""
    if provider is None or not provider.reserved or traits.NO_LEDGER in provider.traits:
        return False
    return record.offered or traits.MANAGED not in record.shown


def enrol(
    record: Record,
    provider: Provider | None,
    suspicion: str | None,
    trusted: bool,
    inspects: bool,
) -> Become:
    """Take on an unknown drive. A ``suspicion`` holds it, whatever is on it."""
    if suspicion is None and reserved_by_others(record, provider):
        suspicion = "it was already reserved when first seen"
    if suspicion or record.hold:
        why = record.hold or f"{suspicion}, so someone may want its data"
        return Become(record.moved(State.HELD, hold=why), why)
    record = record.changed(
        offered=not (provider and provider.reserved),
        pristine=provider is None or provider.generation <= UNUSED_GENERATION,
        inspect=Inspect.FIRST if inspects else None,
    )
    if trusted:
        note = "it is new, and trusted because clean_new_devices is false"
        return Become(record.moved(State.CLEAN), note)
    note = "it is new, and will be cleaned before its first tenant"
    return Become(record.moved(State.DIRTY), note)


def hold_from_traits(record: Record, found: Set[str]) -> Become | None:
    """Take on a hold that placement shows, unless the record has as strong a one."""
    stops_erasing = traits.HOLD_REQUESTED in found and qualification.is_pending(record)
    if record.hold_requested and not stops_erasing:
        return None
    if traits.HOLD_REQUESTED in found:
        return hold(record, "by 'openstack pcicare device hold'", requested=True)
    if traits.HELD in found and traits.PRECAUTION not in found:
        return hold(record, "by an operator, as placement shows", requested=True)
    if traits.HELD in found and not record.hold:
        return hold(record, "as a precaution, as placement shows", requested=False)
    return None


def _outside_hold(record: Record, provider: Provider | None) -> Become | None:
    """Turn what someone else did in placement into a hold."""
    if provider is None:
        return None
    if traits.HOLD_REQUESTED in provider.traits:
        return hold_from_traits(record, {traits.HOLD_REQUESTED})
    if record.offered and not record.hold and reserved_by_others(record, provider):
        taken_away = record.changed(offered=False)
        return hold(
            taken_away, "someone else reserved it in placement", requested=False
        )
    return None


def hold(record: Record, reason: str, requested: bool) -> Become:
    held = record.moved(
        record.state,
        hold=reason,
        hold_requested=requested,
        trust=None,
        skip_delay=False,
        qualification=None,
    )
    return Become(held, f"on hold: {reason}")


def unmanaged(record: Record) -> Become:
    why = "a cleaner: none in [pcicare] cleaners supports it"
    return Become(
        record.moved(State.UNMANAGED, waiting_for=why, offered=False, shown=()),
        "no cleaner supports it, so it stays reserved after use, as with stock "
        "nova. Set [pcicare] cleaner_command or cleaners to have it cleaned.",
    )


def with_listing(record: Record, listing: Listing, settings: Settings) -> Become:
    """Return the record with what nova and placement show of its slot."""
    held = _outside_hold(record, listing.provider) if record.cleaner else None
    record = held.record if held else record
    for server in (listing.last_server, listing.claim):
        if server and server not in record.claimants:
            record = record.claimed_by(server)
    record = with_provider(record, listing.provider, settings)
    return Become(record, held.note if held else "")


def with_provider(
    record: Record, provider: Provider | None, settings: Settings
) -> Record:
    """Return the record with what placement shows of its slot."""
    if not record.available and not settings.observe_only:
        # On disk before we reserve it, or we would take that for a stranger's.
        record = record.changed(offered=False)
    if provider is None:
        return record
    shown = traits.ours(provider.traits)
    record = record.changed(provider_uuid=provider.uuid, shown=tuple(sorted(shown)))
    if record.state is State.IN_USE and not shown & {traits.HELD, traits.PAUSED}:
        # Its generation tells us nothing, and is not worth a write in a boot.
        return record
    return record.changed(
        generation=provider.generation,
        offered=not provider.reserved and (record.offered or record.available),
    )


def offer_for(
    record: Record, provider: Provider | None, settings: Settings, paused: bool
) -> Offer | None:
    """Return what placement should say, or None to leave the device to nova."""
    if record.state is State.UNMANAGED or settings.observe_only:
        return None
    found = provider.traits if provider else frozenset()
    requested = traits.HOLD_REQUESTED in found
    applies = {
        traits.MANAGED: True,
        traits.PAUSABLE: True,
        traits.HELD: record.hold,
        traits.PRECAUTION: record.hold and not record.hold_requested,
        traits.HOLD_REQUESTED: requested and not record.hold_requested,
        traits.QUARANTINED: record.state is State.QUARANTINED,
        traits.PAUSED: paused,
        traits.PAUSE_REQUESTED: traits.PAUSE_REQUESTED in found and not paused,
        traits.CLEANING: qualification.is_erasing(record),
        traits.RETIRED: record.status == states.RETIRED,
    }
    ours = {trait for trait, wanted in applies.items() if wanted}
    if record.kept_for and record.verified:
        ours |= {traits.GIVEN_BACK, traits.kept_for(record.kept_for)}
    return Offer(
        reserved=not record.available, traits=frozenset({*ours, *record.traits})
    )
