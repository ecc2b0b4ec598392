"""Has the API refuse the moves that would leave a drive's data behind."""

from collections.abc import Iterator
import itertools
from typing import Any

from nova import exception
import nova.conf

from nova_pcicare.boundary.contract import Call, hook
from nova_pcicare.boundary.placement import Placement, PlacementError
from nova_pcicare.conf import devices as options
from nova_pcicare.devices import traits

CONF = nova.conf.CONF

_API = "nova.compute.api:API"
USES = (f"{_API}.placementclient",)


@hook(f"{_API}.resize(context, instance, flavor_id, ...)")
def _resize(call: Call) -> Any:
    return _unless_refused(call, "resize" if call.flavor_id else "migrate")


@hook(f"{_API}.live_migrate(context, instance, ...)")
def _live_migrate(call: Call) -> Any:
    return _unless_refused(call, "live-migrate")


@hook(
    f"{_API}.shelve(context, instance, ...)",
    f"{_API}.shelve_offload(context, instance, ...)",
)
def _shelve(call: Call) -> Any:
    return _unless_refused(call, "shelve")


def _unless_refused(call: Call, move: str) -> Any:
    refused = move in options.refused_moves(CONF) and not CONF.pcicare.observe_only
    if refused and _may_have_one_time_use_device(call):
        raise exception.Forbidden(
            f"This cloud does not {move} a server that has a local drive or another "
            "one-time-use device, because the data on it would be lost. Copy the data "
            "to a new server instead."
        )
    return call()


def _may_have_one_time_use_device(call: Call) -> bool:
    if not call.instance.flavor.extra_specs.get("pci_passthrough:alias"):
        return False
    placement = Placement(call.owner.placementclient)
    try:
        held = placement.send("get", f"/allocations/{call.instance.uuid}")
        return any(
            not traits.OF_ONE_TIME_USE.isdisjoint(placement.part(uuid, "traits"))
            for uuid in itertools.chain(held["allocations"], _claimed(placement, call))
        )
    except PlacementError:
        return True


def _claimed(placement: Placement, call: Call) -> Iterator[str]:
    """A server from before PCI devices were in placement has no allocation for them."""
    for row in call.instance.pci_devices or ():
        name = f"{call.instance.node}_{row.address.upper()}"
        yield from (provider.uuid for provider in placement.providers(name=name))
