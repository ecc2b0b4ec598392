"""A host's pool as Prometheus metrics, for node-exporter's textfile collector."""

from __future__ import annotations

import dataclasses
import pathlib
import time

from oslo_log import log as logging
from oslo_utils import units
import prometheus_client as prometheus

from nova_pcicare.boundary.placement import Provider
from nova_pcicare.pools.backing import Space
from nova_pcicare.pools.placement import Placement, capacity

LOG = logging.getLogger(__name__)

_GAUGES = {
    "joined": "1 if this host's disks are counted on a pool.",
    "problems": "Problems that the last periodic task found. The log names them.",
    "last_check_timestamp_seconds": "When a periodic task last checked the pool.",
    "storage_present": "0 if this host has lost the pool's storage.",
    "capacity_bytes": "What placement may allocate on the pool.",
    "allocated_bytes": "What placement has allocated on the pool.",
    "storage_size_bytes": "The usable size of the pool's storage.",
    "storage_used_bytes": "What is stored on the pool's storage.",
}


@dataclasses.dataclass
class HostState:
    """What one periodic task found. None is what it did not find out."""

    pool: Provider | None = None
    problems: list[str] = dataclasses.field(default_factory=list)
    has_storage: bool | None = None
    space: Space | None = None
    capacity_gb: int | None = None
    allocated_gb: int | None = None


class MetricsFile:
    def __init__(self, metrics_file: str) -> None:
        """Beside the devices' file, since each is replaced as a whole."""
        stem = metrics_file.removesuffix(".prom")
        self._path = pathlib.Path(f"{stem}-pool.prom") if stem != metrics_file else None
        self._failing = False

    def add_usage(self, state: HostState, placement: Placement) -> None:
        if self._path and state.pool:
            inventory = placement.disk_inventory(state.pool.uuid)
            state.capacity_gb = capacity(inventory) if inventory else 0
            state.allocated_gb = placement.disk_used(state.pool.uuid)

    def write(self, state: HostState) -> None:
        if not self._path:
            return
        try:
            if state.pool or state.problems:
                prometheus.write_to_textfile(str(self._path), _registry(state))
            else:
                self._path.unlink(missing_ok=True)
        except OSError as error:
            if not self._failing:
                LOG.warning("Cannot write the pool's metrics: %s", error)
            self._failing = True
        else:
            self._failing = False


def _registry(state: HostState) -> prometheus.CollectorRegistry:
    values = {
        "joined": state.pool is not None,
        "problems": len(state.problems),
        "last_check_timestamp_seconds": time.time(),
        "storage_present": state.has_storage,
        "capacity_bytes": _bytes(state.capacity_gb),
        "allocated_bytes": _bytes(state.allocated_gb),
        "storage_size_bytes": _bytes(state.space.total_gb if state.space else None),
        "storage_used_bytes": _bytes(state.space.used_gb if state.space else None),
    }
    registry = prometheus.CollectorRegistry()
    for name, value in values.items():
        if value is not None:
            gauge = prometheus.Gauge(
                f"nova_pcicare_pool_{name}", _GAUGES[name], ["pool"], registry=registry
            )
            gauge.labels(state.pool.name if state.pool else "").set(value)
    return registry


def _bytes(gigabytes: float | None) -> float | None:
    return None if gigabytes is None else round(gigabytes * units.Gi)
