"""Finds pools and their hosts in placement."""

from __future__ import annotations

from oslo_utils import uuidutils

from nova_pcicare import errors, text
from nova_pcicare.boundary.placement import Provider
from nova_pcicare.pools import choice, pool_traits
from nova_pcicare.pools.placement import Placement


def provider(placement: Placement, wanted: str) -> Provider | None:
    found = placement.providers(name=wanted)
    if not found and uuidutils.is_uuid_like(wanted):
        found = placement.providers(uuid=wanted.lower())
    return found[0] if found else None


def pools(placement: Placement) -> list[Provider]:
    return _with_disk(placement, placement.providers(required=pool_traits.SHARING))


def pools_shared_by(placement: Placement, host_uuid: str) -> list[Provider]:
    return _with_disk(placement, placement.sharing(placement.aggregates(host_uuid)))


def pools_on(placement: Placement, identity: str) -> list[Provider]:
    """The pools made for this storage, or else joined by hosts that have it."""
    trait = pool_traits.for_storage(identity)
    if trait not in placement.traits_in_use(trait):
        return []
    return [
        found
        for found in pools(placement)
        if storage_of(placement, found.uuid) == identity
    ]


def storage_of(placement: Placement, pool_uuid: str) -> str | None:
    """A pool that was not measured is on the storage that most of its hosts have."""
    if recorded := pool_traits.storage_in(placement.traits(pool_uuid)):
        return recorded
    joined = placement.having(pool_traits.for_pool(pool_uuid))
    votes = {
        trait: len(set(joined).intersection(placement.providers(required=trait)))
        for trait in sorted(
            placement.traits_in_use(pool_traits.STORAGE) if joined else ()
        )
    }
    most = max(votes, key=votes.__getitem__, default="")
    return pool_traits.storage_in([most]) if votes.get(most) else None


def joined_pool(placement: Placement, host_uuid: str) -> str | None:
    """The pool of a host that has finished joining, and has not begun to leave."""
    marked = pool_traits.pool_in(placement.traits(host_uuid))
    return marked if marked and not placement.disk_inventory(host_uuid) else None


def hosts_of(placement: Placement, pool_uuid: str) -> list[Provider]:
    """Providers that share a pool, and those that have yet to leave it."""
    found = set(placement.members(placement.aggregates(pool_uuid)))
    found.update(placement.having(pool_traits.for_pool(pool_uuid)))
    return sorted(found, key=lambda provider: provider.name)


def _with_disk(placement: Placement, sharing: list[Provider]) -> list[Provider]:
    return [found for found in sharing if placement.disk_inventory(found.uuid)]


def pool(placement: Placement, wanted: str | None) -> Provider:
    """With no name, the only pool."""
    known = pools(placement)
    matching = known if wanted is None else choice.called(wanted, known)
    if len(matching) == 1:
        return matching[0]
    if not known:
        raise errors.PciCareError(
            "There is no pool. Make one with `nova-pcicare pool create`."
        )
    problem = f"No pool is called {text.one_line(wanted)}. " if wanted else ""
    raise errors.PciCareError(
        f"{problem}Name one of: {', '.join(sorted(map(str, known)))}."
    )


def host(placement: Placement, wanted: str) -> Provider:
    found = provider(placement, wanted)
    if found is None:
        # A node is usually named by its full host name, which few people type.
        matching = [
            each
            for each in placement.providers()
            if wanted.casefold()
            in (each.name.casefold(), each.name.casefold().partition(".")[0])
            and is_host(placement, each)
        ]
        found = matching[0] if len(matching) == 1 else None
    if found is None or not is_host(placement, found):
        hosts = [each.name for each in placement.providers(resources="MEMORY_MB:1")]
        raise errors.PciCareError(
            f"{text.one_line(wanted)} does not name one compute node. "
            f"{text.suggestion(wanted, hosts)}Give a name from `openstack hypervisor "
            "list`."
        )
    return found


def is_host(placement: Placement, found: Provider) -> bool:
    return "MEMORY_MB" in placement.inventories(found.uuid)
