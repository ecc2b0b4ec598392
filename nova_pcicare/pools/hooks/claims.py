"""Hooks on the allocations that the API, conductor and scheduler write to a pool."""

import contextlib
import dataclasses
import types
from typing import Any

from nova import exception
from oslo_log import log as logging

from nova_pcicare.boundary.contract import CLIENT, Call, hook
from nova_pcicare.boundary.placement import Conflict, PlacementError, retry_conflicts
from nova_pcicare.pools import lookup, pool_traits
from nova_pcicare.pools.consumers import DISK_GB, Consumer
from nova_pcicare.pools.placement import Placement, capacity

LOG = logging.getLogger(__name__)


@hook(
    f"{CLIENT}.claim_resources(context, consumer_uuid, alloc_request, project_id, "
    "user_id, allocation_request_version, consumer_generation)"
)
def _claim(call: Call) -> Any:
    """Withdraw a claim that has oversold a pool.

    Of two claims on one host at once, placement checks the second against the usage
    from before the first.
    """
    wanted = Consumer.parse(call.consumer_uuid, call.alloc_request)
    if not wanted.pools:
        return call()
    placement = Placement(call.owner)
    try:
        before = placement.consumer(call.consumer_uuid)
    except PlacementError:
        return call()

    @retry_conflicts
    def claim_within_the_pool() -> Any:
        claimed = call()
        if not claimed or not _withdrawn(placement, before, wanted):
            return claimed
        # A generation that the caller read is out of date now.
        if call.consumer_generation is not None:
            return False
        raise Conflict("Another claim took the same room.")

    with contextlib.suppress(Conflict):
        return claim_within_the_pool()
    return False


def _withdrawn(placement: Placement, before: Consumer, wanted: Consumer) -> bool:
    def oversold(pool: str) -> bool:
        inventory = placement.disk_inventory(pool)
        return bool(inventory and placement.disk_used(pool) > capacity(inventory))

    try:
        if not any(map(oversold, wanted.pools - before.pools)):
            return False
        placement.rewrite(
            [placement.consumer(before.uuid)],
            lambda now: dataclasses.replace(now, held=now.held and before.held),
        )
    except PlacementError as error:
        LOG.warning("The claim of %s may have oversold a pool: %s", before.uuid, error)
        return False
    return True


@hook(
    "nova.scheduler.utils:claim_resources_on_destination(context, reportclient, "
    "instance, source_node, dest_node, source_allocations, consumer_generation)"
)
def _claim_forced(call: Call) -> Any:
    """Nova copies a forced move's allocation, and refuses one on two providers."""
    source, dest = call.source_node, call.dest_node
    placement = Placement(call.reportclient)
    try:
        if call.source_allocations:
            held = Consumer.parse("", {"allocations": call.source_allocations})
            generation = call.consumer_generation
        else:
            held = placement.consumer(call.instance.uuid)
            generation = held.generation
        target = lookup.joined_pool(placement, dest.uuid)
        if target and pool_traits.UNMOUNTED in placement.traits(dest.uuid):
            raise exception.NoValidHost(
                reason=f"Host {dest.host} has lost the storage of its disk pool."
            )
        # A live migration's disk is handed over only by a host that has joined.
        shared = target in held.pools and (
            not call.source_allocations
            or pool_traits.pool_in(placement.traits(source.uuid)) == target
        )
        needs_room = target and held.disks and not shared
        if needs_room and pool_traits.OVERFULL in placement.traits(str(target)):
            raise exception.NoValidHost(reason=f"The disk pool of {dest.host} is full.")
    except PlacementError as error:
        raise exception.NoValidHost(reason=str(error)) from error
    if source.uuid not in held.held or not (target or held.pools):
        return call()

    size = 0 if shared else max(held.disks.values(), default=0)

    def claim_with_disk(
        context: Any, consumer_uuid: str, request: Any, *args: Any, **kwargs: Any
    ) -> Any:
        if size:
            part = request["allocations"].setdefault(target or dest.uuid, {})
            part["resources"] = {**part.get("resources", {}), DISK_GB: size}
        return call.reportclient.claim_resources(
            context, consumer_uuid, request, *args, **kwargs
        )

    client = types.SimpleNamespace(claim_resources=claim_with_disk)
    diskless = held.without_disk_on(held.disks).body()["allocations"]
    return call(
        reportclient=client, source_allocations=diskless, consumer_generation=generation
    )
