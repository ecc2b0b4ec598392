"""Pure rules that bring a record into line with what nova and placement show."""

import time

from nova_pcicare import traits
from nova_pcicare.devices.decision import Become
from nova_pcicare.devices.host import Offer, Provider, Sighting
from nova_pcicare.devices.policy import Policy
from nova_pcicare.devices.record import Look, Record
from nova_pcicare.devices.states import State

#: Nova sets a new provider's inventory and then its traits. Anything more, such
#: as an allocation, takes the generation past this.
UNUSED_GENERATION = 2


def blank(address: str) -> Record:
    """Return the record of a device that we have no claim to know."""
    return Record(address, State.UNMANAGED, since=time.time())


def enrol(
    record: Record, sighting: Sighting, user: str | None, trusted: bool, inspects: bool
) -> Become:
    """Take on an unknown device. ``user`` is the server or domain that has it."""
    provider = sighting.provider
    if user:
        return Become(record.taken(user), f"adopted, with server {user} on it")
    if provider and provider.reserved:
        why = "it was already reserved when first seen, so someone may want its data"
        return Become(record.moved(State.HELD, hold=why), why)
    record = record.changed(
        offered=True,
        pristine=provider is None or provider.generation <= UNUSED_GENERATION,
    )
    if trusted:
        return Become(
            record.moved(State.CLEAN, look=Look.IDENTITY if inspects else None),
            "it is new, and trusted because clean_new_devices is false",
        )
    return Become(
        record.moved(State.DIRTY, look=Look.FIRST if inspects else None),
        "it is new, and will be cleaned before its first tenant",
    )


def touched_unseen(record: Record, provider: Provider | None) -> bool:
    """Could a tenant have had the device while we were not running?"""
    return provider is None or (provider.uuid, provider.generation) != (
        record.provider_uuid,
        record.generation,
    )


def distrust(record: Record, provider: Provider | None, inspects: bool) -> Become:
    """Stop vouching for a device that was out of our sight."""
    # A sanitize that a checkpoint remembers may be older than the data.
    record = record.changed(checkpoint=None, trust=None, pristine=False)
    if record.state is not State.CLEAN:
        return Become(record, "its provider changed while we were not watching")
    if provider and provider.reserved:
        why = "it was reserved while we were not watching; someone may want its data"
        return Become(record.moved(State.HELD, hold=why), why)
    return Become(
        record.moved(State.DIRTY, look=Look.FIRST if inspects else None),
        "it may have been used while we were not watching, so it is cleaned again",
    )


def outside_hold(record: Record, provider: Provider | None) -> Become | None:
    """Turn what someone else did in placement into a hold."""
    if provider is None or record.hold:
        return None
    if traits.HOLD_REQUESTED in provider.traits:
        return hold(record, "by 'openstack pcicare device hold'", requested=True)
    if record.offered and provider.reserved:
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
    )
    return Become(held, f"on hold: {reason}")


def offer_for(
    record: Record, provider: Provider | None, policy: Policy
) -> Offer | None:
    """Return what placement should say, or None to leave the device to nova."""
    if record.state is State.UNMANAGED or policy.observe_only:
        return None
    ours = set(record.traits)
    if record.hold:
        ours.add(traits.HELD)
    elif provider and traits.HOLD_REQUESTED in provider.traits:
        ours.add(traits.HOLD_REQUESTED)
    if record.state is State.QUARANTINED:
        ours.add(traits.QUARANTINED)
    return Offer(reserved=not record.available, traits=frozenset(ours))
