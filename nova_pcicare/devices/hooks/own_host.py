"""Schedules a server that keeps its drives: to its own host, or where a copy works."""

from __future__ import annotations

import contextlib
from typing import Any

from nova import exception, objects, utils
import nova.conf
from oslo_log import log as logging

from nova_pcicare.boundary.contract import Call, hook
from nova_pcicare.boundary.placement import Placement, PlacementError
from nova_pcicare.devices import traits
from nova_pcicare.devices.hooks import kept_requests, server_devices

CONF = nova.conf.CONF
LOG = logging.getLogger(__name__)

_TASK = "nova.conductor.tasks.migrate:MigrationTask"
USES = (f"{_TASK}.reportclient", f"{_TASK}.request_spec")


@hook(f"{_TASK}._schedule()")
def _schedule(call: Call) -> Any:
    task, spec = call.owner, call.owner.request_spec
    if not (kept := _kept(task)):
        return call()
    wanted = spec.pci_requests.requests if spec.pci_requests else []
    shared, server = kept_requests.shares(wanted, kept), task.instance
    named = "host" in spec.requested_destination
    can_leave = kept_requests.can_be_copied(kept)
    if shared and not (named or server.host in (spec.ignore_hosts or ())):
        with contextlib.suppress(*((exception.NoValidHost,) if can_leave else ())):
            return _at_home(call, spec, server, shared)
    # A host with an earlier release could not take the copy.
    classes = {one.resource_class for one in kept.values()} if can_leave else set()
    for group in spec.requested_resources or ():
        if not classes.isdisjoint(group.resources):
            group.required_traits = {*group.required_traits, traits.COPYABLE}
    return call()


def _kept(task: Any) -> dict[str, kept_requests.Kept]:
    server = task.instance
    if CONF.pcicare.observe_only:
        return {}
    try:
        return server_devices.kept(Placement(task.reportclient), server)
    except PlacementError as error:
        LOG.warning("The resize of %s may pass over its host: %s", server.uuid, error)
        return {}


def _at_home(
    call: Call, spec: Any, server: Any, shared: list[tuple[Any, list[str]]]
) -> Any:
    rest = objects.InstancePCIRequests(
        instance_uuid=server.uuid, requests=kept_requests.rest(shared)
    )
    # Nova names a request's groups by its ID and a number for each device.
    served = {
        f"{request.request_id}-{request.count - 1 - index}"
        for request, taken in shared
        for index in range(len(taken))
    }
    groups = [g for g in spec.requested_resources or () if g.requester_id not in served]
    home = spec.requested_destination.obj_clone()
    home.host, home.node = server.host, server.node
    with utils.temporary_mutation(
        spec, pci_requests=rest, requested_resources=groups, requested_destination=home
    ):
        selection = call()
    # The host gets these with the spec, and each must have its provider.
    spec.requested_resources = groups
    return selection
