"""What happens to a disk on a pool when a move ends, well or badly."""

from collections.abc import Callable
import dataclasses
from typing import Any

from oslo_log import log as logging

from nova_pcicare.pools import pool_traits
from nova_pcicare.pools.consumers import Consumer
from nova_pcicare.pools.placement import ATTEMPTS, Placement, PlacementError, Raced
from nova_pcicare.pools.transfer import Transfer

LOG = logging.getLogger(__name__)


def hand_over(
    placement: Placement, migration_uuid: str, server_uuid: str, size: int | None = None
) -> None:
    """End a move within a pool, for which no second disk was claimed.

    One request empties the migration and gives its disk to the server, so it
    needs no room. A resize gives the new ``size``, of which the server has claimed
    only the growth.
    """
    for attempt in range(1, ATTEMPTS + 1):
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
        try:
            placement.write(
                dataclasses.replace(migration, held={}),
                server.with_only_disk_on(home, disk),
            )
            return
        except Raced:
            if attempt == ATTEMPTS:
                raise


def remove_host_and_its_pool(
    original: Callable[..., Any],
    client: Any,
    context: Any,
    consumer_uuid: str,
    root_rp_uuid: str,
) -> Any:
    """Nova takes a host's tree out of an allocation, and would leave its pool in."""
    release_pool(Placement(client), consumer_uuid, root_rp_uuid)
    return original(context, consumer_uuid, root_rp_uuid)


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
        Transfer(placement).run([placement.consumer(consumer_uuid)], change)
    except PlacementError as error:
        LOG.warning("Server %s may keep a disk on a pool: %s", consumer_uuid, error)
