"""Finds and claims another node for a build that has lost its own."""

import contextlib
import copy
import dataclasses
import functools
import json
from typing import Any

from nova import exception, objects
from nova.compute import utils as compute_utils
import nova.conf
from nova.scheduler import utils as scheduler_utils
from oslo_log import log as logging

from nova_pcicare import text
from nova_pcicare.boundary.contract import CLIENT, MANAGER, Call, hook
from nova_pcicare.ironic.hooks import node_wait
from nova_pcicare.ironic.landings import Landing, Landings

CONF = nova.conf.CONF
LOG = logging.getLogger(__name__)

USES = (
    "nova.scheduler.client.query:SchedulerQueryClient.select_destinations(context, "
    "spec_obj, instance_uuids, return_objects, return_alternates)",
    "nova.scheduler.utils:claim_resources(ctx, client, spec_obj, instance_uuid, "
    "alloc_req, allocation_request_version)",
    "nova.scheduler.utils:fill_provider_mapping(request_spec, host_selection)",
    f"{CLIENT}.delete_allocation_for_instance(context, uuid, consumer_type, force)",
    f"{MANAGER}._set_instance_obj_error_state(instance, clean_task_state)",
    f"{MANAGER}.query_client",
)

#: Nodes that a build may try before a lost one counts as a failed attempt.
MOST_NODES = 10
NONE_LEFT = ", and no alternate node is left"
_WHOLE_SPEC = "pcicare_request_spec"


def keep_spec(filter_properties: dict[str, Any], request_spec: Any) -> None:
    """Send the first attempt's spec along with the build.

    The conductor's copy for later attempts lacks what the server's ports require.
    """
    if filter_properties.get("retry", {}).get("num_attempts") == 1:
        filter_properties[_WHOLE_SPEC] = request_spec


@dataclasses.dataclass
class NextNode:
    manager: Any
    landings: Landings

    @hook(
        "nova.conductor.api:ComputeTaskAPI.build_instances(context, instances, image, "
        "filter_properties, admin_password, injected_files, requested_networks, "
        "security_groups, block_device_mapping, legacy_bdm, request_spec, host_lists)"
    )
    def _reschedule(self, call: Call) -> None:
        """Around the cast to the conductor, which knows only the old alternates.

        Nova has given up the lost node's allocation by now.
        """
        (instance,) = call.instances
        landing, changed = self.landings.of(instance.uuid), {}
        if landing and landing.lost and _may_discount(landing):
            (alternates,) = call.host_lists
            nodes = self._claim(call.context, landing, instance, alternates or [])
            if self._deleted(call.context, instance):
                return
            if not nodes:
                self._fail(call.context, instance, f"{landing.lost}{NONE_LEFT}")
                return
            scheduler_utils.fill_provider_mapping(call.request_spec, nodes[0])
            # Or the conductor would claim it a second time.
            nodes[0].allocation_request = None
            changed["host_lists"] = [nodes]
            # The conductor adds one. It must not come to 1, which it takes for a
            # build that still has its build request.
            retry = landing.filter_properties["retry"]
            retry["num_attempts"] = max(retry["num_attempts"] - 1, 1)
        call(**changed)

    def _claim(
        self, context: Any, landing: Landing, instance: Any, alternates: list[Any]
    ) -> list[Any]:
        """The node now allocated to the instance, followed by its alternates."""
        try:
            for index, alternate in enumerate(alternates):
                if scheduler_utils.claim_resources(
                    context.elevated(),
                    self.manager.reportclient,
                    landing.request_spec,
                    instance.uuid,
                    json.loads(alternate.allocation_request),
                    alternate.allocation_request_version,
                ):
                    return alternates[index:]
            return self._ask_scheduler(context, landing, instance)
        except Exception as error:
            LOG.warning(
                "No other node could be claimed: %s. If this service cannot reach "
                "nova-scheduler, set [pcicare] ironic_ask_scheduler = false.",
                text.one_line(error),
                instance=instance,
            )
            return []

    def _ask_scheduler(
        self, context: Any, landing: Landing, instance: Any
    ) -> list[Any]:
        spec = copy.deepcopy(landing.filter_properties.get(_WHOLE_SPEC))
        if not (spec and CONF.pcicare.ironic_ask_scheduler):
            return []
        # A group's hosts are counted by the conductor, from the API's database.
        if "instance_group" in spec and spec.instance_group:
            return []
        select = functools.partial(
            self.manager.query_client.select_destinations,
            context,
            spec,
            [instance.uuid],
            return_objects=True,
            return_alternates=True,
        )
        with contextlib.suppress(exception.NoValidHost):
            while True:
                (nodes,) = node_wait.wait_for_node(select)
                if _in_this_cell(context, nodes[0]):
                    return list(nodes)
                self._unclaim(context, instance)
                spec.ignore_hosts = [*(spec.ignore_hosts or ()), nodes[0].service_host]
        return []

    def _deleted(self, context: Any, instance: Any) -> bool:
        """With no host, a server is deleted by the API, perhaps before our claim."""
        try:
            objects.Instance.get_by_uuid(context, instance.uuid, expected_attrs=[])
        except exception.InstanceNotFound:
            self._unclaim(context, instance)
            return True
        return False

    def _fail(self, context: Any, instance: Any, reason: str) -> None:
        """The conductor's fault would say only that it has run out of hosts."""
        LOG.warning("The build fails: %s.", reason, instance=instance)
        message = exception.ComputeResourcesUnavailable(reason=reason).format_message()
        error = exception.RescheduledException(
            instance_uuid=instance.uuid, reason=message
        )
        compute_utils.add_instance_fault_from_exc(
            context, instance, error, fault_message=message
        )
        self.manager._set_instance_obj_error_state(instance, clean_task_state=True)
        # A claim whose answer was lost may have been made.
        self._unclaim(context, instance)

    def _unclaim(self, context: Any, instance: Any) -> None:
        self.manager.reportclient.delete_allocation_for_instance(
            context, instance.uuid, force=True
        )


def _may_discount(landing: Landing) -> bool:
    return len(landing.filter_properties["retry"]["hosts"]) < MOST_NODES


def _in_this_cell(context: Any, selection: Any) -> bool:
    try:
        objects.ComputeNode.get_by_uuid(context, selection.compute_node_uuid)
    except exception.ComputeHostNotFound:
        return False
    return True
