"""What nova, placement and the bus show of a time that the ledger did not see.

The ledger may be new, restored from a backup, from before the plugin was off, or
from before the host was reinstalled or renamed. Missing evidence is not evidence.
"""

from __future__ import annotations

from collections.abc import Collection

from nova_pcicare.devices import traits
from nova_pcicare.devices.rules import reservations
from nova_pcicare.devices.rules.contents import Exposure, Gap
from nova_pcicare.devices.rules.drive import Drive
from nova_pcicare.devices.rules.facts import Listing, Provider
from nova_pcicare.devices.rules.identity import Reading
from nova_pcicare.devices.rules.slot import Slot
from nova_pcicare.devices.rules.states import State

RECORDS_GONE = "nova and placement no longer have the records of its use"


def missed_tenants(drive: Drive, listing: Listing) -> str | None:
    """Say why this host's drives may have had tenants that the ledger missed."""
    provider, slot = listing.provider, drive.slot
    if provider and provider.uuid == slot.provider_uuid:
        stripped = set(slot.shown) - provider.traits
        if traits.MANAGED in stripped:
            return "the plugin was off"
    if drive.state is not State.UNMANAGED and is_stranger(drive, listing):
        return "the ledger is older than the last claim"
    return None


def is_stranger(drive: Drive, listing: Listing) -> bool:
    """Has the slot's last claim, by our note in nova's row, passed the ledger by?"""
    return listing.last_server not in (None, *drive.slot.claimants)


def host_is_new(drives: Collection[Drive], listings: Collection[Listing]) -> bool:
    """Has placement none of the providers that the ledger knows?"""
    known = {drive.slot.provider_uuid for drive in drives} - {None}
    found = {listing.provider.uuid for listing in listings if listing.provider}
    return bool(known) and known.isdisjoint(found)


def missed_traits(slot: Slot, provider: Provider | None) -> frozenset[str]:
    """Return our traits in placement that the ledger may know nothing of."""
    if provider is None:
        return frozenset()
    seen = () if _touched(slot, provider) else slot.shown
    missed = traits.ours(provider.traits).difference(seen)
    return missed | (provider.traits & {traits.PRECAUTION})


def in_records(
    drive: Drive, listing: Listing, missed: str | None, new: bool, nova_reserves: bool
) -> Gap:
    """Judge the time for which an idle drive was not looked after by this process.

    ``missed`` and ``new`` are ``missed_tenants`` and ``host_is_new``, of any slot.
    """
    provider, slot = listing.provider, drive.slot
    reserved = reservations.reserved_by_others(slot, provider)
    if missed:
        allocated = _allocated(slot, provider)
        if provider and traits.NO_LEDGER not in provider.traits:
            reserved = provider.reserved or (allocated and not nova_reserves)
        used = allocated or listing.last_server not in (None, *slot.claimants)
        return Gap(Exposure.USED if used else Exposure.AWAY, missed, reserved)
    replaced = slot.provider_uuid not in (None, provider and provider.uuid)
    if (new or replaced) and listing.last_server is None:
        return Gap(Exposure.AWAY, RECORDS_GONE, reserved or has_tenants_data(drive))
    if drive.state is not State.IN_USE and _touched(slot, provider):
        why = "placement changed while it was not tracked"
        return Gap(Exposure.UNWATCHED, why, reserved and drive.state is State.CLEAN)
    return Gap(Exposure.NONE, "nova-compute was not running")


def on_bus(drive: Drive, insertion: str | None, moved: bool) -> Gap | None:
    """Judge a drive that is in a slot now, by how it was last seen."""
    last = drive.sighting
    if insertion and insertion == last.settled_in:
        return None
    if last.missed:
        return Gap(Exposure.AWAY, "it was out of its slot")
    if moved or (insertion and last.insertion not in (None, insertion)):
        return Gap(Exposure.UNWATCHED, "the host was off, or it was plugged in again")
    return None


def under_claim(
    drive: Drive, reading: Reading, moved: bool, stores_data: bool, rearranged: bool
) -> Gap | None:
    """Judge a drive that nova still gives to its server, as ``on_bus`` does."""
    gap = on_bus(drive, reading.insertion, moved)
    if gap and drive.serial is None and reading.identifiable and (moved or rearranged):
        why = "drives have changed places, and its serial number had never been read"
        return Gap(Exposure.USED, why)
    # A card that was reseated must not keep its server from starting.
    return Gap(Exposure.UNWATCHED, gap.why) if gap and not stores_data else gap


def has_tenants_data(drive: Drive) -> bool:
    return bool(drive.server_uuid and drive.contents.has_data)


def _touched(slot: Slot, provider: Provider | None) -> bool:
    """Was the provider written to since the ledger last saw it?"""
    last_seen = slot.provider_uuid, slot.generation
    return provider is None or (provider.uuid, provider.generation) != last_seen


def _allocated(slot: Slot, provider: Provider | None) -> bool:
    """Was it written to more than once? Stock nova does once, to remove our traits."""
    if not provider or provider.uuid != slot.provider_uuid or slot.generation is None:
        return False
    return provider.generation > slot.generation + 1
