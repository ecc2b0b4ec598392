"""Conductor hooks for moves that stay in a pool, and so copy no disk."""

from collections.abc import Callable
import contextlib
import functools
import types
from typing import Any

from nova import exception, objects, utils

from nova_pcicare.controller.nova_contract import SCHEDULE
from nova_pcicare.storage import marks, moves, nova_contract
from nova_pcicare.storage.consumers import DISK_GB, Consumer
from nova_pcicare.storage.placement import Placement, PlacementError


def _find_live_destination(nova_find: Callable[..., Any], task: Any) -> Any:
    # The migration keeps the disk, so a rollback needs nothing of ours. The source
    # host hands it to the server at the end.
    held = Consumer.parse("", {"allocations": task._held_allocations or {}})
    pool = _joined_pool(Placement(task.report_client), held)
    if pool is None:
        return nova_find(task)
    select = functools.partial(
        _in_pool_first, pool, task.query_client.select_destinations
    )
    scheduler = types.SimpleNamespace(select_destinations=select)
    with utils.temporary_mutation(task, query_client=scheduler):
        return nova_find(task)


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
        placement, pool = Placement(manager.report_client), None
        with contextlib.suppress(PlacementError):
            pool = _joined_pool(placement, placement.consumer(instance_uuids[0]))
        if pool:
            schedule = functools.partial(_in_pool_first, pool, schedule)
    return schedule(context, request_spec, instance_uuids, **kwargs)


def _joined_pool(placement: Placement, held: Consumer) -> str | None:
    """The pool that holds this disk, if its host has joined that pool."""
    with contextlib.suppress(PlacementError):
        for host in held.hosts if held.pools else ():
            if (pool := marks.pool_in(placement.traits(host))) in held.pools:
                return pool
    return None


def _in_pool_first(
    pool: str,
    select: Callable[..., Any],
    context: Any,
    spec: Any,
    *args: Any,
    **kwargs: Any,
) -> Any:
    # Not a scheduler hint, which a tenant could give too. The copy is never saved.
    in_pool = spec.obj_clone()
    in_pool.flavor.extra_specs[f"resources:{DISK_GB}"] = "0"
    if "request_level_params" not in in_pool or not in_pool.request_level_params:
        in_pool.request_level_params = objects.RequestLevelParams()
    in_pool.root_required.add(marks.for_pool(pool))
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
    SCHEDULE: _schedule,
    nova_contract.REMOVE_HOST: _remove_host,
}
