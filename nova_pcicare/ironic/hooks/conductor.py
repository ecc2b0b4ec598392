"""Lets a bare-metal build wait for a node that is about to be offered."""

from collections.abc import Callable
import functools
from typing import Any

from nova import exception
import nova.conf
from oslo_log import log as logging

from nova_pcicare.controller import nova_contract
from nova_pcicare.ironic.hooks import node_wait

CONF = nova.conf.CONF
LOG = logging.getLogger(__name__)


def _schedule(
    nova_schedule: Callable[..., Any],
    manager: Any,
    context: Any,
    spec: Any,
    *args: Any,
    **kwargs: Any,
) -> Any:
    select = functools.partial(nova_schedule, manager, context, spec, *args, **kwargs)
    # Only a build asks for alternates.
    if not (kwargs.get("return_alternates") and _is_bare_metal(spec.flavor)):
        return select()
    if not CONF.pcicare.observe_only:
        return node_wait.wait_for_node(select)
    try:
        return select()
    except exception.NoValidHost:
        LOG.info(
            "observe_only is set. Would wait up to %g s for a bare-metal node.",
            CONF.pcicare.ironic_node_wait,
            instance_uuid=spec.instance_uuid,
        )
        raise


def _is_bare_metal(flavor: Any) -> bool:
    """A node has no memory in placement, so its flavors must ask for none."""
    return bool(flavor.extra_specs.get("resources:MEMORY_MB") == "0")


HOOKS = {nova_contract.SCHEDULE: _schedule}
