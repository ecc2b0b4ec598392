"""Lets a bare-metal build wait for a node that is about to be offered."""

from collections.abc import Callable
import functools
from typing import Any

from nova_pcicare.controller import nova_contract
from nova_pcicare.ironic import patience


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
    if kwargs.get("return_alternates") and _is_bare_metal(spec.flavor):
        return patience.wait_for_node(select)
    return select()


def _is_bare_metal(flavor: Any) -> bool:
    """A node has no memory in placement, so its flavors must ask for none."""
    return bool(flavor.extra_specs.get("resources:MEMORY_MB") == "0")


HOOKS = {nova_contract.SCHEDULE: _schedule}
