"""What happens to a disk on a pool when a move ends, well or badly."""

from __future__ import annotations

from oslo_log import log as logging

from nova_pcicare.boundary.placement import PlacementError, retry_conflicts
from nova_pcicare.pools import pool_traits
from nova_pcicare.pools.consumers import Consumer
from nova_pcicare.pools.placement import Placement

LOG = logging.getLogger(__name__)


@retry_conflicts
def hand_over(
    placement: Placement, migration_uuid: str, server_uuid: str, size: int | None = None
) -> None:
    """End a move within a pool, for which no second disk was claimed.

    One request takes the disk from the migration and gives it to the server, so it
    needs no room. A resize gives the new ``size``, of which the server has claimed
    only the growth.
    """
    server = placement.consumer(server_uuid)
    claimed = sum(server.disks.values())
    whole = claimed > 0 if size is None else claimed >= size
    if whole or len(server.hosts) != 1:
        return
    migration = placement.consumer(migration_uuid)
    if not migration.disks:
        return
    (host,) = server.hosts
    home = pool_traits.pool_in(placement.traits(host)) or host
    disk = max(migration.disks.values()) if size is None else size
    placement.write(
        migration.without_disk_on(migration.disks), server.with_only_disk_on(home, disk)
    )


def release_pool(placement: Placement, consumer_uuid: str, root_rp_uuid: str) -> None:
    """Free what a consumer holds on a pool for the sake of this host alone."""

    def change(consumer: Consumer) -> Consumer:
        if root_rp_uuid not in consumer.hosts or not consumer.pools:
            return consumer
        needed = {
            pool_traits.pool_in(placement.traits(host))
            for host in consumer.hosts - {root_rp_uuid} - set(consumer.disks)
        }
        # A host with no disk of its own and no mark may be using any of them.
        if None in needed:
            return consumer
        return consumer.without_disk_on(consumer.pools - needed)

    try:
        placement.rewrite([placement.consumer(consumer_uuid)], change)
    except PlacementError as error:
        LOG.warning("Server %s may keep a disk on a pool: %s", consumer_uuid, error)
