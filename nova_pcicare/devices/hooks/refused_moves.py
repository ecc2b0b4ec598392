"""Has the API refuse the moves that would leave a drive's data behind.

The compute hosts refuse them too, but only after the API has said yes.
"""

from __future__ import annotations

from typing import Any

from nova import exception, objects
import nova.conf
from nova.pci import request as pci_request
from nova.scheduler.client import report

from nova_pcicare.boundary.contract import Call, hook
from nova_pcicare.boundary.placement import Placement, PlacementError
from nova_pcicare.conf import devices as options
from nova_pcicare.devices import keeping
from nova_pcicare.devices.hooks import kept_requests, server_devices

CONF = nova.conf.CONF

_API = "nova.compute.api:API"
USES = (
    "nova.pci.request:get_pci_requests_from_flavor(flavor, ...)",
    "nova.scheduler.client.report:report_client_singleton()",
)


@hook(f"{_API}.resize(context, instance, flavor_id, ...)")
def _resize(call: Call) -> Any:
    _check_option(call, "resize" if call.flavor_id else "migrate")
    if kept := _kept(call):
        may_stay = call.flavor_id and CONF.allow_resize_to_same_host
        if not (may_stay or kept_requests.can_be_copied(kept)):
            raise exception.Forbidden(keeping.OTHER_HOST)
        if call.flavor_id:
            flavor = objects.Flavor.get_by_flavor_id(call.context, call.flavor_id)
            wanted = pci_request.get_pci_requests_from_flavor(flavor).requests
            if kept_requests.shares(wanted, kept) is None:
                raise exception.Forbidden(keeping.FEWER_DRIVES)
    return call()


@hook(f"{_API}.live_migrate(context, instance, ...)")
def _live_migrate(call: Call) -> Any:
    _check_option(call, "live-migrate")
    if _kept(call):
        raise exception.Forbidden(keeping.LIVE_MIGRATION)
    return call()


@hook(
    f"{_API}.shelve(context, instance, ...)",
    f"{_API}.shelve_offload(context, instance, ...)",
)
def _shelve(call: Call) -> Any:
    _check_option(call, "shelve")
    if _kept(call):
        raise exception.Forbidden(keeping.SHELVE)
    return call()


@hook(f"{_API}._check_metadata_properties_quota(context, metadata)")
def _check_property(call: Call) -> None:
    call()
    _require_readable(call.metadata or {})


@hook("nova.api.validation.extra_specs.validators:validate(name, value)")
def _check_extra_spec(call: Call) -> None:
    call()
    _require_readable({call.name: str(call.value)})


def _require_readable(settings: dict[str, str]) -> None:
    try:
        keeping.read(settings)
    except keeping.BadValue as error:
        raise exception.ValidationError(str(error)) from error


def _placement() -> Placement:
    return Placement(report.report_client_singleton())


def _kept(call: Call) -> dict[str, kept_requests.Kept]:
    if CONF.pcicare.observe_only:
        return {}
    try:
        return server_devices.kept(_placement(), call.instance)
    except PlacementError:
        return {}  # Its host knows.


def _check_option(call: Call, move: str) -> None:
    if CONF.pcicare.observe_only or move not in options.refused_moves(CONF):
        return
    try:
        refused = bool(server_devices.traits_by_provider(_placement(), call.instance))
    except PlacementError:
        refused = True
    if refused:
        raise exception.Forbidden(
            f"This cloud does not {move} a server that has a local drive or another "
            "one-time-use device, because the data on it would be lost. Copy the data "
            "to a new server instead."
        )
