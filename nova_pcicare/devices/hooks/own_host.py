"""Schedules a resize to the server's own host, less the drives that it keeps."""

from __future__ import annotations

from typing import Any

from nova import objects, utils
import nova.conf
from oslo_log import log as logging

from nova_pcicare.boundary.contract import Call, hook
from nova_pcicare.boundary.placement import Placement, PlacementError
from nova_pcicare.devices.hooks import kept_requests, server_devices

CONF = nova.conf.CONF
LOG = logging.getLogger(__name__)

_TASK = "nova.conductor.tasks.migrate:MigrationTask"
USES = (f"{_TASK}.reportclient", f"{_TASK}.request_spec")


@hook(f"{_TASK}._schedule()")
def _schedule(call: Call) -> Any:
    task, spec = call.owner, call.owner.request_spec
    if shared := _shares_at_home(task):
        return _at_home(call, spec, task.instance, shared)
    return call()


def _shares_at_home(task: Any) -> list[tuple[Any, list[str]]] | None:
    spec, server = task.request_spec, task.instance
    named = "host" in spec.requested_destination
    if CONF.pcicare.observe_only or named or server.host in (spec.ignore_hosts or ()):
        return None
    try:
        kept = server_devices.kept(Placement(task.reportclient), server)
    except PlacementError as error:
        LOG.warning("The resize of %s may pass over its host: %s", server.uuid, error)
        return None
    wanted = spec.pci_requests.requests if spec.pci_requests else []
    return kept_requests.shares(wanted, kept) if kept else None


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
