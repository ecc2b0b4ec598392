"""The resource tracker's lock, and the cache of providers that it guards."""

import contextlib
from typing import Any

from nova.compute import resource_tracker
from oslo_concurrency import lockutils

from nova_pcicare.boundary.contract import CLIENT, MANAGER, TRACKER

USES = (
    "nova.compute.manager:ComputeVirtAPI._compute",
    "nova.compute.resource_tracker:COMPUTE_RESOURCE_SEMAPHORE",
    "nova.virt.driver:ComputeDriver.virtapi",
    f"{CLIENT}._association_refresh_time",
    f"{CLIENT}._provider_tree",
    f"{CLIENT}.invalidate_resource_provider(name_or_uuid, ...)",
    f"{MANAGER}.rt",
    f"{TRACKER}.compute_nodes",
    f"{TRACKER}.reportclient",
)


def manager_of(driver: Any) -> Any:
    return driver.virtapi._compute


def locked() -> contextlib.AbstractContextManager[object]:
    """Off this lock, a resource update under way would write its old copy back."""
    name = resource_tracker.COMPUTE_RESOURCE_SEMAPHORE
    return lockutils.lock(name, fair=True, do_log=False)


def cached_providers(client: Any) -> Any:
    return client._provider_tree


def expire(client: Any, provider_uuid: str) -> None:
    """Have nova's next update read a provider again."""
    # Before 32, nova has no method that does only this.
    client._association_refresh_time.pop(provider_uuid, None)


def forget(client: Any, provider_uuid: str) -> None:
    client.invalidate_resource_provider(provider_uuid)
