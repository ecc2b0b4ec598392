"""Takes hosts out of a pool, and deletes a pool. Each checks before it writes."""

from collections.abc import Sequence

from nova_pcicare import errors, text
from nova_pcicare.boundary.placement import Provider
from nova_pcicare.pools import lookup, pool_traits
from nova_pcicare.pools.placement import Placement


def remove_hosts(placement: Placement, pool: Provider, names: Sequence[str]) -> None:
    """Each host then takes its allocations back, in its next periodic task."""
    hosts = [lookup.host(placement, name) for name in names]
    # Another aggregate may be a zone or a tenant's, so it is not ours to change.
    others = placement.aggregates(pool.uuid) - {pool.uuid}
    for host in hosts:
        if shared := sorted(others & placement.aggregates(host.uuid)):
            raise errors.PciCareError(
                f"{host} shares pool {pool} through aggregate {', '.join(shared)}, "
                "which may have other uses. Take the host out of it, set [pcicare] "
                "shared_disk_provider = none there, or remove every host with --all."
            )
    for host in hosts:
        placement.remove_from_aggregates(host.uuid, {pool.uuid})


def remove_all_hosts(placement: Placement, pool: Provider) -> None:
    placement.remove_from_aggregates(pool.uuid, placement.aggregates(pool.uuid))
    _empty_own_aggregate(placement, pool)


def delete(placement: Placement, pool: Provider) -> None:
    if set(placement.inventories(pool.uuid)) != {"DISK_GB"}:
        raise errors.PciCareError(
            f"Provider {pool} has more than DISK_GB, so it is not only a pool. Use "
            "`openstack resource provider delete` if it is to go."
        )
    sharing = placement.members(placement.aggregates(pool.uuid))
    if joined := set(sharing).intersection(
        placement.having(pool_traits.for_pool(pool.uuid))
    ):
        names = text.one_line(", ".join(sorted(host.name for host in joined)))
        raise errors.PciCareError(
            f"Pool {pool} still has hosts: {names}. Run `nova-pcicare pool "
            "remove-host --all` first."
        )
    if disks := placement.disks_on(pool.uuid):
        raise errors.PciCareError(
            f"Pool {pool} still holds {sum(disks.values())} GB. Wait until its hosts "
            "have taken their disks back; `nova-pcicare pool show` follows that. "
            "`nova-manage placement audit` finds disks that belong to no server."
        )
    traits = placement.traits(pool.uuid) | {pool_traits.for_pool(pool.uuid)}
    placement.delete_provider(pool.uuid)
    _empty_own_aggregate(placement, pool)
    placement.delete_traits(t for t in traits if t.startswith("CUSTOM_PCICARE_"))


def _empty_own_aggregate(placement: Placement, pool: Provider) -> None:
    for member in placement.members([pool.uuid]):
        placement.remove_from_aggregates(member.uuid, {pool.uuid})
