"""Checks that placement can move the allocation of a reserved device."""

import contextlib
import uuid

from nova.scheduler.client import report

from nova_pcicare.boundary.placement import Placement, PlacementError
from nova_pcicare.devices.checks import has_one_time_use_specs
from nova_pcicare.findings import Findings, failure, skipped


def placement_release() -> Findings:
    if not has_one_time_use_specs():
        yield skipped("[pci] device_spec has no one_time_use entry")
    elif not _moves_reserved_allocations(Placement(report.report_client_singleton())):
        yield failure(
            "Placement cannot move an allocation on a reserved device, so servers "
            "with one cannot be moved. Upgrade to placement 14 or later."
        )


def _moves_reserved_allocations(placement: Placement) -> bool:
    """Try it on a provider of our own: placement's API does not tell its release."""
    provider, first, second = (str(uuid.uuid4()) for _ in range(3))
    owner = {"project_id": provider, "user_id": provider}
    holding = {provider: {"resources": {"PCI_DEVICE": 1}}}
    taken = owner | {"allocations": holding, "consumer_generation": None}
    given_up = owner | {"allocations": {}, "consumer_generation": 1}

    def stock(generation: int, reserved: int) -> None:
        inventories = {"PCI_DEVICE": {"total": 1, "reserved": reserved}}
        placement.replace(provider, "inventories", inventories, generation)

    name = f"nova-pcicare-status-{provider}"
    placement.send("post", "/resource_providers", {"uuid": provider, "name": name})
    try:
        stock(generation=0, reserved=0)
        placement.send("put", f"/allocations/{first}", taken)
        stock(generation=2, reserved=1)
        try:
            placement.send("post", "/allocations", {first: given_up, second: taken})
        except PlacementError as error:
            if error.status == 409:
                return False
            raise
        return True
    finally:
        for consumer in (first, second):
            with contextlib.suppress(PlacementError):
                placement.send("delete", f"/allocations/{consumer}")
        placement.send("delete", f"/resource_providers/{provider}")
