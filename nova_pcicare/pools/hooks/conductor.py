"""Conductor hooks for moves that stay in a pool, and so copy no disk."""

from collections.abc import Callable
import contextlib
import functools
import types
from typing import Any

from nova import exception, objects, utils
from nova.scheduler.client import report

from nova_pcicare.controller.nova_contract import SCHEDULE
from nova_pcicare.pools import moves, pool_traits
from nova_pcicare.pools.consumers import DISK_GB, Consumer
from nova_pcicare.pools.host import healing
from nova_pcicare.pools.placement import Placement, PlacementError
from nova_pcicare.storage import nova_contract


def _find_live_destination(nova_find: Callable[..., Any], task: Any) -> Any:
    # The migration keeps the disk, so a rollback needs nothing of ours. The source
    # host hands it to the server at the end.
    pool, _ = _source_pool(task)
    if pool is None:
        return nova_find(task)
    with _preferring(task, {pool_traits.for_pool(pool)}, 0):
        return nova_find(task)


def _schedule_resize(nova_schedule: Callable[..., Any], task: Any) -> Any:
    # An RBD image grows in place, so the server claims only the growth until the
    # source host hands it the rest.
    pool, source_traits = _source_pool(task)
    if pool is None or pool_traits.RBD not in source_traits:
        return nova_schedule(task)
    size = healing.disk_gb(task.request_spec.flavor, task.request_spec.is_bfv)
    held = task._held_allocations[pool]["resources"][DISK_GB]
    inventory = None
    with contextlib.suppress(PlacementError):
        inventory = _placement().disk_inventory(pool)
    if not inventory or size > inventory["max_unit"]:
        return nova_schedule(task)
    with _preferring(
        task, {pool_traits.for_pool(pool), pool_traits.RBD}, max(size - held, 0)
    ):
        return nova_schedule(task)


def _schedule(
    nova_schedule: Callable[..., Any],
    manager: Any,
    context: Any,
    request_spec: Any,
    instance_uuids: Any = None,
    **kwargs: Any,
) -> Any:
    schedule = functools.partial(nova_schedule, manager)
    # Of the callers, only an evacuation has a host to avoid. Its server keeps its
    # allocation, to which the scheduler adds the new host.
    if instance_uuids and "ignore_hosts" in request_spec and request_spec.ignore_hosts:
        pools: set[str] = set()
        with contextlib.suppress(PlacementError):
            # Whatever its host's traits say: that may have died while joining.
            pools = _placement().consumer(instance_uuids[0]).pools
        for pool in pools:
            schedule = functools.partial(
                _in_pool_first, {pool_traits.for_pool(pool)}, 0, schedule
            )
    return schedule(context, request_spec, instance_uuids, **kwargs)


def _placement() -> Placement:
    return Placement(report.report_client_singleton())


def _source_pool(task: Any) -> tuple[str | None, set[str]]:
    """The pool that holds the disk, if its host has joined, and the host's traits."""
    held = Consumer.parse("", {"allocations": task._held_allocations or {}})
    with contextlib.suppress(PlacementError):
        for host in held.hosts if held.pools else ():
            traits = _placement().traits(host)
            if (pool := pool_traits.pool_in(traits)) in held.pools:
                return pool, traits
    return None, set()


def _preferring(task: Any, traits: set[str], disk_gb: int) -> Any:
    select = functools.partial(
        _in_pool_first, traits, disk_gb, task.query_client.select_destinations
    )
    scheduler = types.SimpleNamespace(select_destinations=select)
    return utils.temporary_mutation(task, query_client=scheduler)


def _in_pool_first(
    traits: set[str],
    disk_gb: int,
    select: Callable[..., Any],
    context: Any,
    spec: Any,
    *args: Any,
    **kwargs: Any,
) -> Any:
    """Try hosts with these traits for this much disk, and then any for all of it."""
    # Not a scheduler hint, which a tenant could give too. The copy is never saved.
    in_pool = spec.obj_clone()
    specs = in_pool.flavor.extra_specs
    # The disk stays in its request group, which other extra specs may name.
    first, *others = sorted(filter(healing.DISK_OVERRIDE.fullmatch, specs)) or [
        f"resources:{DISK_GB}"
    ]
    specs.update(dict.fromkeys(others, "0") | {first: str(disk_gb)})
    if "request_level_params" not in in_pool or not in_pool.request_level_params:
        in_pool.request_level_params = objects.RequestLevelParams()
    in_pool.root_required.update(traits)
    if "requested_destination" in in_pool and in_pool.requested_destination:
        # A move to another cell makes a new disk.
        in_pool.requested_destination.allow_cross_cell_move = False
    try:
        return select(context, in_pool, *args, **kwargs)
    except exception.NoValidHost:
        return select(context, spec, *args, **kwargs)


def _remove_host(
    nova_remove: Callable[..., Any], client: Any, *args: Any, **kwargs: Any
) -> Any:
    remove = functools.partial(nova_remove, client)
    return moves.remove_host_and_its_pool(remove, client, *args, **kwargs)


HOOKS = {
    nova_contract.FIND_LIVE_DESTINATION: _find_live_destination,
    nova_contract.SCHEDULE_RESIZE: _schedule_resize,
    SCHEDULE: _schedule,
    nova_contract.REMOVE_HOST: _remove_host,
}
