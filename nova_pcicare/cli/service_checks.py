"""Checks that each part is switched on, in a nova and a placement that suit it."""

from collections.abc import Iterator
import contextlib
from importlib import metadata
from typing import Any
import uuid

import nova.conf
from nova.scheduler.client import report

from nova_pcicare import errors
from nova_pcicare.boundary import contract
from nova_pcicare.compute import nova_contract
from nova_pcicare.devices import checks
from nova_pcicare.findings import Findings, failure, skipped, warning
from nova_pcicare.storage import nova_contract as storage_contract

CONF = nova.conf.CONF

_FILTER = "CompatImagePropertiesFilter"
_FILTER_PATH = f"nova_pcicare.scheduler.filters.{_FILTER}"
_NOT_A_CONTROLLER = "this configuration has no database connection"
_MICROVERSION = "1.28"


def nova_release() -> Findings:
    version = metadata.version("nova")
    if int(version.split(".")[0]) not in contract.SUPPORTED_RELEASES:
        yield failure(f"This is nova {version}. Install {contract.SUPPORTED}.")
    if checks.is_libvirt_host():
        contract.require(nova_contract.NOVA_NAMES + storage_contract.NOVA_NAMES)


def placement_release() -> Findings:
    if not checks.has_one_time_use_specs():
        yield skipped("[pci] device_spec has no one_time_use entry")
    elif not _moves_reserved_allocations(report.report_client_singleton()):
        yield failure(
            "Placement cannot move an allocation on a reserved device, so servers "
            "with one cannot be moved. Upgrade to placement 14 or later."
        )


def compute_driver() -> Findings:
    driver = CONF.compute_driver or ""
    for kind in ("Libvirt", "Ironic"):
        if driver.startswith(f"{kind.lower()}."):
            yield failure(
                f"The stock driver {driver} is selected. Set [DEFAULT] "
                f"compute_driver = pcicare.{kind}Driver."
            )
    if not driver:
        yield skipped("[DEFAULT] compute_driver is not set")


def image_filter() -> Findings:
    enabled = CONF.filter_scheduler.enabled_filters
    if not CONF.api_database.connection:
        yield skipped("this configuration has no API database connection")
    elif _FILTER not in enabled:
        if "ImagePropertiesFilter" in enabled:
            yield warning(
                "Images tagged qemu find no kvm host. In [filter_scheduler] "
                f"enabled_filters, replace ImagePropertiesFilter with {_FILTER}."
            )
    else:
        if "ImagePropertiesFilter" in enabled:
            yield failure(
                f"The stock filter still refuses what {_FILTER} lets through. Remove "
                "ImagePropertiesFilter from [filter_scheduler] enabled_filters."
            )
        available = CONF.filter_scheduler.available_filters
        for path in (_FILTER_PATH, "nova.scheduler.filters.all_filters"):
            if path not in available:
                yield failure(f"Add [filter_scheduler] available_filters = {path}.")


def controller_hooks() -> Findings:
    if not (CONF.api_database.connection or CONF.database.connection):
        yield skipped(_NOT_A_CONTROLLER)
    elif "pcicare" not in CONF.oslo_messaging_notifications.driver:
        yield failure(
            "The controller hooks are not loaded. Add the line driver = pcicare to "
            "[oslo_messaging_notifications], beside any others, for the API, "
            "scheduler and every conductor."
        )


def _moves_reserved_allocations(client: Any) -> bool:
    """Try it on a provider of our own: placement's API does not tell its release."""
    provider, first, second = (str(uuid.uuid4()) for _ in range(3))
    owner = {"project_id": provider, "user_id": provider}
    holding = {provider: {"resources": {"PCI_DEVICE": 1}}}

    def send(method: str, path: str, body: Any) -> None:
        response = getattr(client, method)(path, body, version=_MICROVERSION)
        if not response:
            raise errors.PciCareError(
                f"Placement answered {response.status_code} to a test provider. "
                "Check that it runs, and the credentials in [placement]."
            )

    def stock(generation: int, reserved: int) -> None:
        inventories = {"PCI_DEVICE": {"total": 1, "reserved": reserved}}
        body = {"resource_provider_generation": generation, "inventories": inventories}
        send("put", f"/resource_providers/{provider}/inventories", body)

    name = f"nova-pcicare-status-{provider}"
    send("post", "/resource_providers", {"uuid": provider, "name": name})
    with _removing(client, provider, [first, second]):
        stock(generation=0, reserved=0)
        taken = owner | {"allocations": holding, "consumer_generation": None}
        send("put", f"/allocations/{first}", taken)
        stock(generation=2, reserved=1)
        given_up = owner | {"allocations": {}, "consumer_generation": 1}
        move = {first: given_up, second: taken}
        return bool(client.post("/allocations", move, version=_MICROVERSION))


@contextlib.contextmanager
def _removing(client: Any, provider: str, consumers: list[str]) -> Iterator[None]:
    try:
        yield
    finally:
        for consumer in consumers:
            client.delete(f"/allocations/{consumer}")
        client.delete(f"/resource_providers/{provider}")
