"""Lets a bare-metal build wait for a node that is about to be offered."""

from typing import Any

from nova import exception
import nova.conf
from oslo_log import log as logging

from nova_pcicare.boundary.contract import CONDUCTOR, Call, hook
from nova_pcicare.ironic.hooks import node_wait

CONF = nova.conf.CONF
LOG = logging.getLogger(__name__)


@hook(
    f"{CONDUCTOR}._schedule_instances(context, request_spec, instance_uuids, "
    "return_alternates)"
)
def _schedule(call: Call) -> Any:
    # Only a build asks for alternates.
    if not (call.return_alternates and _is_bare_metal(call.request_spec.flavor)):
        return call()
    if not CONF.pcicare.observe_only:
        return node_wait.wait_for_node(call)
    try:
        return call()
    except exception.NoValidHost:
        LOG.info(
            "observe_only is set. Would wait up to %g s for a bare-metal node.",
            CONF.pcicare.ironic_node_wait,
            instance_uuid=call.request_spec.instance_uuid,
        )
        raise


def _is_bare_metal(flavor: Any) -> bool:
    """A node has no memory in placement, so its flavors must ask for none."""
    return bool(flavor.extra_specs.get("resources:MEMORY_MB") == "0")
