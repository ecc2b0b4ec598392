"""Checks of the disk pool that a compute host shares."""

from __future__ import annotations

import nova.conf
from nova.scheduler.client import report
from nova.virt import node

from nova_pcicare.findings import Findings, failure, is_libvirt_host, skipped, warning
from nova_pcicare.pools import backing, host_storage, lookup, pool_traits, problems
from nova_pcicare.pools.consumers import DISK_GB
from nova_pcicare.pools.placement import Placement

CONF = nova.conf.CONF

_NO_NODE = "no libvirt compute service has run with this configuration"


def own_storage() -> Findings:
    if not (host := _node_uuid()):
        yield skipped(_NO_NODE)
        return
    placement, storage = _placement(), host_storage.from_conf(CONF)
    yield from _wrong_pool(placement, storage, host)
    yield from _miscounted(placement, storage, host)


def _wrong_pool(placement: Placement, storage: backing.Backing, host: str) -> Findings:
    """Signs that a pool which this host has joined, or would, is not its storage."""
    pools = lookup.pools_shared_by(placement, host)
    joined = pool_traits.pool_in(placement.traits(host))
    for pool in [pool for pool in pools if pool.uuid == joined] or pools:
        if lookup.storage_of(placement, pool.uuid) not in (None, storage.identity()):
            yield failure(
                f"Pool {pool} is on other storage than {storage}. Mount the pool's "
                "storage, or take this host out with `nova-pcicare pool remove-host`."
            )
            continue
        total = placement.inventories(pool.uuid)[DISK_GB]["total"]
        traits, space = placement.traits(pool.uuid), storage.space()
        oversold = total > space.total_gb and pool_traits.OVERFULL not in traits
        found = problems.wrong_size(pool, total, traits, storage, space)
        yield from map(failure if oversold else warning, found)
        yield from map(warning, problems.contention(placement, pool, storage))


def _miscounted(placement: Placement, storage: backing.Backing, host: str) -> Findings:
    """Signs that this host's storage is a pool's, and is sold again."""
    identity = storage.identity()
    pools = lookup.pools_on(placement, identity) if identity else []
    joined = lookup.joined_pool(placement, host)
    for pool in [pool for pool in pools if pool.uuid == joined] or pools:
        if pool.uuid != joined:
            yield warning(problems.not_joined(pool, storage))


def left_the_pool() -> Findings:
    """Fail if any server or migration on this host has its disk on a pool."""
    if not (host := _node_uuid()):
        yield skipped(_NO_NODE)
        return
    placement = _placement()
    pools = {pool.uuid for pool in lookup.pools_shared_by(placement, host)}
    if joined := pool_traits.pool_in(placement.traits(host)):
        pools.update(found.uuid for found in placement.providers(uuid=joined))
    here = set(placement.disks_on(host)) if pools else set()
    if any(here & set(placement.disks_on(pool)) for pool in pools):
        yield failure(
            "This host's disks are counted on a pool. Set [pcicare] "
            "shared_disk_provider = none, and restart nova-compute."
        )


def _node_uuid() -> str | None:
    return node.read_local_node_uuid() if is_libvirt_host(CONF) else None


def _placement() -> Placement:
    return Placement(report.report_client_singleton())
