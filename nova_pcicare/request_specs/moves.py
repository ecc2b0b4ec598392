"""Hooks on nova-api, so that each move is scheduled for what the server really is.

Nova stores a resize's flavor, NUMA topology and PCI requests before the resize has
worked. A failure puts none of them back, and a revert leaves the PCI requests
(LP 1785339, LP 1805969).
"""

from __future__ import annotations

import collections
from collections.abc import Iterable, Iterator
import contextlib
from typing import Any

from nova import exception, objects
from nova.pci import request as pci_request
from nova.virt import hardware
from oslo_log import log as logging

from nova_pcicare.boundary.contract import Call, hook

LOG = logging.getLogger(__name__)

_ALIASES = "pci_passthrough:alias"
_TASKS = "nova.conductor.api:ComputeTaskAPI"
USES = (
    # A save in mid-request is safe only with the hooks on these two.
    "nova.objects.request_spec:RequestSpec._from_db_object(context, spec, db_spec)",
    "nova.objects.request_spec:RequestSpec._get_update_primitives()",
    "nova.objects.request_spec:RequestSpec.numa_topology",
    "nova.objects.request_spec:RequestSpec.save()",
    "nova.pci.request:get_pci_requests_from_flavor(flavor, ...)",
    "nova.virt.hardware:get_pci_numa_policy_constraint(flavor, image_meta)",
    "nova.virt.hardware:numa_get_constraints(flavor, image_meta)",
)


@hook(
    f"{_TASKS}.resize_instance(context, instance, scheduler_hint, flavor, "
    "reservations, clean_shutdown, request_spec, host_list, ...)"
)
def _migrate(call: Call) -> Any:
    # Nova has just described a resize itself, and a reschedule is not a new move.
    if call.host_list is None and call.flavor.id == call.instance.flavor.id:
        _describe(call.request_spec, call.instance, by_flavor=True)
    return call()


@hook(
    f"{_TASKS}.rebuild_instance(context, instance, orig_image_ref, image_ref, "
    "injected_files, new_pass, orig_sys_metadata, bdms, recreate, on_shared_storage, "
    "preserve_ephemeral, host, request_spec, ...)"
)
def _rebuild_or_evacuate(call: Call) -> Any:
    _describe(call.request_spec, call.instance, by_flavor=True)
    return call()


@hook(
    f"{_TASKS}.live_migrate_instance(context, instance, host_name, block_migration, "
    "disk_over_commit, request_spec, ...)",
    f"{_TASKS}.unshelve_instance(context, instance, request_spec)",
)
def _move_as_it_is(call: Call) -> Any:
    _describe(call.request_spec, call.instance, by_flavor=False)
    return call()


@hook("nova.compute.api:API.revert_resize(context, instance)")
def _revert(call: Call) -> Any:
    server = call.instance
    flavor = server.old_flavor
    result = call()
    with _left_as_it_is(server):
        spec = objects.RequestSpec.get_by_instance_uuid(call.context, server.uuid)
        _mend(spec, server, flavor, _requests_of(flavor))
    return result


def _describe(spec: Any, server: Any, by_flavor: bool) -> None:
    """Ask for what the destination will claim: by the flavor, or as the server has."""
    if not isinstance(spec, objects.RequestSpec):
        return
    with _left_as_it_is(server):
        requests = _of_flavor(server.pci_requests)
        if by_flavor and _amounts(requests) != _aliases_in(server.flavor):
            requests = _requests_of(server.flavor)
        _mend(spec, server, server.flavor, requests)


def _mend(spec: Any, server: Any, flavor: Any, requests: list[Any]) -> None:
    if spec.flavor.flavorid != flavor.flavorid:
        spec.flavor = flavor
    stored = spec.pci_requests if "pci_requests" in spec else None
    if _amounts(_of_flavor(stored)) != _amounts(requests):
        ports = [one for one in stored.requests if _is_port(one)] if stored else []
        policy = hardware.get_pci_numa_policy_constraint(flavor, server.image_meta)
        spec.pci_requests = objects.InstancePCIRequests(
            instance_uuid=server.uuid,
            requests=[*(_for_any_host(one, policy) for one in requests), *ports],
        )
    # Nova would refuse an old flavor's extra specs today, and then so does its claim.
    with contextlib.suppress(exception.Invalid):
        topology = hardware.numa_get_constraints(flavor, server.image_meta)
        if topology or spec.numa_topology:
            spec.numa_topology = topology
    spec.save()


def _requests_of(flavor: Any) -> list[Any]:
    return list(pci_request.get_pci_requests_from_flavor(flavor).requests)


def _is_port(request: Any) -> bool:
    return bool(request.source == objects.InstancePCIRequest.NEUTRON_PORT)


def _of_flavor(requests: Any) -> list[Any]:
    return [one for one in requests.requests if not _is_port(one)] if requests else []


def _amounts(requests: Iterable[Any]) -> collections.Counter[str]:
    return collections.Counter(
        one.alias_name for one in requests for _ in range(one.count)
    )


def _aliases_in(flavor: Any) -> collections.Counter[str]:
    """Read from its text, since an alias may have left nova.conf since the boot."""
    found: collections.Counter[str] = collections.Counter()
    for entry in filter(None, flavor.extra_specs.get(_ALIASES, "").split(",")):
        name, _, count = entry.partition(":")
        found[name.strip()] += int(count)
    return found


def _for_any_host(request: Any, policy: str | None) -> Any:
    """A server's own requests name the providers that it has now."""
    copy = request.obj_clone()
    copy.spec = [
        {key: spec[key] for key in spec if key != "rp_uuids"} for spec in request.spec
    ]
    if policy:
        copy.numa_policy = policy
    return copy


@contextlib.contextmanager
def _left_as_it_is(server: Any) -> Iterator[None]:
    """The move then goes on as it would on stock nova."""
    try:
        yield
    except Exception:
        LOG.exception("The request spec of server %s may be out of date.", server.uuid)
