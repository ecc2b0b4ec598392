"""Follows a build from its landing, and sends it on if its node is unfit."""

from __future__ import annotations

from collections.abc import Iterator
import contextlib
import dataclasses
from typing import Any

from nova import exception
from nova.compute import build_results
import nova.conf
from nova.virt.ironic import driver as nova_driver
from openstack import exceptions as sdk_errors
from oslo_log import log as logging

from nova_pcicare import text
from nova_pcicare.boundary import tracker
from nova_pcicare.boundary.contract import MANAGER, Call, hook
from nova_pcicare.ironic import nodes
from nova_pcicare.ironic.hooks import next_node
from nova_pcicare.ironic.landings import Landing, Landings
from nova_pcicare.ironic.node_cleanup import Attachments, NodeCleanup
from nova_pcicare.ironic.reader import NoAnswer, Reader
from nova_pcicare.ironic.reservations import Reservations

CONF = nova.conf.CONF
LOG = logging.getLogger(__name__)

USES = ("nova.virt.ironic.driver:_UNPROVISION_STATES",)

# Ironic gives no error codes, and answers 409 for duplicates too.
_CONFLICTS = {
    "is locked by host": nodes.LOCKED,
    "is associated with instance": nodes.TAKEN,
    "state transition is in progress": "was changing state",
}


class _Unfit(Exception):
    pass


def _deployed(node: nodes.Node | None, instance: str) -> bool:
    """Whether the node needs an undeploy, which is for nova to ask for."""
    if node is None or node.instance != instance:
        return False
    return node.provision_state in nova_driver._UNPROVISION_STATES


def _extra_specs(instance: Any) -> dict[str, str]:
    """The flavor's, with the image's traits written in the same way."""
    traits = instance.image_meta.properties.get("traits_required") or ()
    of_image = {f"trait:{name}": "required" for name in traits}
    return {**instance.flavor.extra_specs, **of_image}


def _may_be_the_node(error: BaseException) -> bool:
    """Whether Ironic answered as it does for a node in the wrong state, or gone."""
    return any(answer.status_code in (400, 404, 409) for answer in _answers(error))


def lost_race(error: BaseException) -> str | None:
    """What Ironic's own words say of the node, which may have moved on since."""
    for answer in _answers(error):
        for words, meaning in _CONFLICTS.items():
            if answer.status_code == 409 and words in str(answer):
                return meaning
    return None


def _answers(error: BaseException | None) -> Iterator[Any]:
    """Nova raises errors of its own while it handles the SDK's."""
    while error:
        if isinstance(error, sdk_errors.HttpException):
            yield error
        error = error.__context__


@dataclasses.dataclass
class Builds:
    placement: Any
    reader: Reader
    landings: Landings
    reservations: Reservations
    cleanup: NodeCleanup

    @hook(
        f"{MANAGER}._do_build_and_run_instance(context, instance, image, request_spec, "
        "filter_properties, admin_password, injected_files, requested_networks, "
        "security_groups, block_device_mapping, node, ...)"
    )
    def _follow(self, call: Call) -> Any:
        """One attempt, on one node."""
        if not (node := call.node):
            return call()
        landing = Landing(node, call.request_spec, call.filter_properties)
        next_node.keep_spec(landing.filter_properties, landing.request_spec)
        # The claim writes nothing if nova's copy has the node reserved already.
        tracker.expire(self.placement, node)
        with self.landings.during(call.instance.uuid, landing):
            try:
                result = call()
            finally:
                self.reservations.outdate_answers(node)
        if result != build_results.ACTIVE and not landing.lost:
            self._offer_if_untouched(node)
        return result

    def _offer_if_untouched(self, node: str) -> None:
        try:
            self.reservations.recheck(node)
        except Exception as error:
            # The build's own outcome must stand.
            LOG.warning(
                "Node %s waits for the next poll of Ironic: %s",
                node,
                text.one_line(error),
            )

    def check(self, instance: Any) -> None:
        """Within ``step``: stop unless the node is still this build's, and fit."""
        if not self.landings.of(instance.uuid):
            return
        with contextlib.suppress(NoAnswer):
            node = self.reader.node(instance.node)
            cause = nodes.obstacle(node, instance.uuid)
            # The SDK waits out a short lock, and leaving would have to wait too.
            if node and cause in (None, nodes.LOCKED):
                cause = nodes.mismatch(node.description, _extra_specs(instance))
            if cause and not _deployed(node, instance.uuid):
                raise _Unfit(cause)

    @contextlib.contextmanager
    def step(self, instance: Any, network_info: Any = ()) -> Iterator[None]:
        """Turn a failure before the deploy into a reschedule, if the node is why."""
        landing = self.landings.of(instance.uuid)
        try:
            yield
        except Exception as error:
            if not landing or landing.deploying:
                raise
            if not (cause := self._cause(error, landing, instance.uuid)):
                raise
            ports = tuple(str(vif["id"]) for vif in network_info or ())
            attachments = Attachments(landing.node, instance.uuid, ports)
            reason = self._leave(landing, attachments, cause)
            raise exception.ComputeResourcesUnavailable(reason=reason) from error
        if landing:
            landing.marked = True

    def _cause(self, error: Exception, landing: Landing, instance: str) -> str | None:
        if isinstance(error, _Unfit):
            return str(error)
        nova_refused = isinstance(error, exception.ComputeResourcesUnavailable)
        if not nova_refused and not _may_be_the_node(error):
            return None
        with contextlib.suppress(NoAnswer):
            node = self.reader.node(landing.node)
            if _deployed(node, instance):
                return None
            # Nova may or may not have taken its mark off by now.
            mark = instance if node and node.instance == instance else None
            cause = nodes.obstacle(node, mark)
            # A lock explains a conflict only, and Ironic's answer says so itself.
            if cause not in (None, nodes.LOCKED):
                return cause
        return "was not available" if nova_refused else lost_race(error)

    def _leave(self, landing: Landing, attachments: Attachments, cause: str) -> str:
        """Give the node up, and return the reason for the reschedule or fault."""
        landing.lost = reason = f"bare-metal node {landing.node} {cause}"
        pause = CONF.ironic.api_retry_interval
        patience = CONF.ironic.api_max_retries * pause
        if landing.marked and not self.cleanup.remove(attachments, patience, pause):
            # Ironic lets an instance be on one node only, so no other would do.
            reason += ", and Ironic does not let the build leave it"
        elif landing.filter_properties.get("retry"):
            LOG.info("Rescheduling: %s.", reason, instance_uuid=attachments.instance)
            return reason
        else:
            reason += next_node.NONE_LEFT
        LOG.warning("The build fails: %s.", reason, instance_uuid=attachments.instance)
        # Without this entry nova does not reschedule, and reports our reason.
        landing.filter_properties.pop("retry", None)
        return reason
