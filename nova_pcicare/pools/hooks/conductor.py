"""Conductor hooks for moves that stay in a pool, and so copy no disk."""

from __future__ import annotations

from collections.abc import Callable, Iterator
import contextlib
import functools
import types
from typing import Any

from nova import exception, objects, utils
from nova.scheduler.client import report
from oslo_log import log as logging

from nova_pcicare.boundary.contract import CONDUCTOR, Call, hook
from nova_pcicare.boundary.placement import PlacementError
from nova_pcicare.pools import pool_traits
from nova_pcicare.pools.consumers import DISK_GB, Consumer
from nova_pcicare.pools.host import healing
from nova_pcicare.pools.placement import Placement

LOG = logging.getLogger(__name__)

_LIVE = "nova.conductor.tasks.live_migrate:LiveMigrationTask"
_COLD = "nova.conductor.tasks.migrate:MigrationTask"
USES = tuple(
    f"{task}.{name}"
    for task in (_LIVE, _COLD)
    for name in ("_held_allocations", "query_client")
)


@hook(f"{_LIVE}._find_destination()")
def _find_live_destination(call: Call) -> Any:
    # The migration keeps the disk, so a rollback needs nothing of ours. The source
    # host hands it to the server at the end.
    task = call.owner
    pool, _ = _source_pool(task)
    if pool is None:
        return call()
    with _preferring(task, {pool_traits.for_pool(pool)}, 0):
        return call()


@hook(f"{_COLD}._schedule()")
def _schedule_resize(call: Call) -> Any:
    # An RBD image grows in place, so the server claims only the growth until the
    # source host hands it the rest. A file is copied, so it is counted twice, unless
    # that would keep its server from moving at all.
    task = call.owner
    pool, source_traits = _source_pool(task)
    if pool is None:
        return call()
    if pool_traits.RBD not in source_traits:
        with contextlib.suppress(exception.NoValidHost):
            return call()
    size = healing.disk_gb(task.request_spec.flavor, task.request_spec.is_bfv)
    held = task._held_allocations[pool]["resources"][DISK_GB]
    inventory = None
    with _counted_twice_without_placement(task.instance.uuid):
        inventory = _placement().disk_inventory(pool)
    if not inventory or size > inventory["max_unit"]:
        return call()
    traits = {pool_traits.for_pool(pool), *source_traits & {pool_traits.RBD}}
    with _preferring(task, traits, max(size - held, 0)):
        return call()


@hook(f"{CONDUCTOR}._schedule_instances(context, request_spec, instance_uuids, ...)")
def _schedule(call: Call) -> Any:
    spec, pools = call.request_spec, set[str]()
    # Of the callers, only an evacuation has a host to avoid. Its server keeps its
    # allocation, to which the scheduler adds the new host.
    if call.instance_uuids and "ignore_hosts" in spec and spec.ignore_hosts:
        with _counted_twice_without_placement(call.instance_uuids[0]):
            # Whatever its host's traits say: that may have died while joining.
            pools = _placement().consumer(call.instance_uuids[0]).pools
    schedule: Callable[..., Any] = lambda _, chosen: call(request_spec=chosen)  # noqa: E731
    for pool in pools:
        traits = {pool_traits.for_pool(pool)}
        schedule = functools.partial(_in_pool_first, traits, 0, schedule)
    return schedule(call.context, spec)


@contextlib.contextmanager
def _counted_twice_without_placement(server_uuid: str) -> Iterator[None]:
    """The destination still refuses a server whose disk would not follow it."""
    try:
        yield
    except PlacementError as error:
        LOG.warning(
            "Server %s is scheduled as if its disk were on no pool, so it needs room "
            "for a second one: %s",
            server_uuid,
            error,
        )


def _placement() -> Placement:
    return Placement(report.report_client_singleton())


def _source_pool(task: Any) -> tuple[str | None, set[str]]:
    """The pool that holds the disk, if its host has joined, and the host's traits."""
    held = Consumer.parse("", {"allocations": task._held_allocations or {}})
    with _counted_twice_without_placement(task.instance.uuid):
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
