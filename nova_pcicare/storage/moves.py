"""What happens to a disk on a pool when a move ends, well or badly."""

from collections.abc import Callable
import dataclasses
from typing import Any

from oslo_log import log as logging

from nova_pcicare.storage import marks
from nova_pcicare.storage.consumers import Consumer
from nova_pcicare.storage.placement import ATTEMPTS, Placement, PlacementError, Raced
from nova_pcicare.storage.transfer import Transfer

LOG = logging.getLogger(__name__)


def hand_over(placement: Placement, migration_uuid: str, server_uuid: str) -> None:
    """End a live migration within a pool, for which no second disk was claimed.

    One request empties the migration and gives its disk to the server, so it
    needs no room.
    """
    for attempt in range(1, ATTEMPTS + 1):
        server = placement.consumer(server_uuid)
        if server.disks or len(server.hosts) != 1:
            return
        migration = placement.consumer(migration_uuid)
        if not migration.disks:
            return
        (host,) = server.hosts
        home = marks.pool_in(placement.traits(host)) or host
        try:
            placement.write(
                dataclasses.replace(migration, held={}),
                server.with_disk_on(home, max(migration.disks.values())),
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
    placement = Placement(client)

    def change(consumer: Consumer) -> Consumer:
        if root_rp_uuid not in consumer.held or not consumer.pools:
            return consumer
        needed = {
            marks.pool_in(placement.traits(host))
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
    return original(context, consumer_uuid, root_rp_uuid)
