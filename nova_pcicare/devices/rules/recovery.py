"""Pure rules for a ledger that may have missed something.

It may be new, restored from a backup, or left from before the plugin was off.
Placement's traits and nova's rows show what it missed.
"""

from __future__ import annotations

from nova_pcicare.devices import traits
from nova_pcicare.devices.rules.decision import Become
from nova_pcicare.devices.rules.facts import Listing, Provider
from nova_pcicare.devices.rules.record import Inspect, Record
from nova_pcicare.devices.rules.states import State


def touched_unseen(record: Record, provider: Provider | None) -> bool:
    """Was the provider written to since the ledger last saw it?"""
    return provider is None or (provider.uuid, provider.generation) != (
        record.provider_uuid,
        record.generation,
    )


def allocated_unseen(record: Record, provider: Provider) -> bool:
    """Was it written to more than once? Stock nova does once, to remove our traits."""
    if provider.uuid != record.provider_uuid or record.generation is None:
        return False
    return provider.generation > record.generation + 1


def missed_tenants(record: Record, listing: Listing) -> str | None:
    """Say why this host's drives may have had tenants that the ledger missed."""
    provider = listing.provider
    if provider and provider.uuid == record.provider_uuid:
        stripped = set(record.shown) - provider.traits
        if traits.MANAGED in stripped:
            return "the plugin was off"
    known = (None, *record.claimants)
    if record.state is not State.UNMANAGED and listing.last_server not in known:
        return "the ledger is older than the last claim"
    return None


def missed_traits(record: Record, provider: Provider | None) -> frozenset[str]:
    """Return the decisions in placement that the ledger may know nothing of."""
    if provider is None:
        return frozenset()
    seen = () if touched_unseen(record, provider) else record.shown
    missed = provider.traits & {traits.HELD, traits.PAUSED} - set(seen)
    # The first release set HELD alone for either kind of hold.
    first_release = traits.MANAGED not in provider.traits and record.hold
    if traits.PRECAUTION in provider.traits or first_release:
        return missed | {traits.PRECAUTION}
    return missed


def distrust(
    record: Record,
    reserved: bool,
    missed: str | None,
    inspects: bool,
    untaken: bool = False,
) -> Become:
    """Stop vouching for a drive that was out of our sight.

    ``reserved`` says that its slot is, and not only by our doing, and ``untaken``
    that no other server can have had it.
    """
    if record.kept_for and not untaken:
        why = "it was given back, but may have changed while it was not tracked"
        record = record.moved(State.DIRTY, hold=why)
    if not untaken:
        record = record.changed(intact=False, given_back=None)
    # A sanitize that a checkpoint remembers may be older than the data.
    record = record.changed(
        checkpoint=None, trust=None, pristine=False, qualification=None
    )
    clean = record.state is State.CLEAN
    if not (clean or missed) or record.state in (State.HELD, State.QUARANTINED):
        return Become(record, "it may have changed while it was not tracked")
    if reserved:
        why = f"{missed or 'it was reserved while it was not tracked'}, "
        why += "so it may have data that someone wants"
        return Become(record.moved(record.state, hold=record.hold or why), why)
    inspect = Inspect.FIRST if inspects else None
    return Become(
        record.moved(State.DIRTY if clean else record.state, inspect=inspect),
        "it may have been used while it was not tracked, so it is cleaned again",
    )
