"""Prometheus metrics, as a file for node-exporter's textfile collector."""

from __future__ import annotations

import collections
from collections.abc import Collection
import os
import time
from typing import Any

from oslo_config import cfg
import prometheus_client as prometheus

from nova_pcicare import errors
from nova_pcicare.devices.observer import Observer
from nova_pcicare.devices.rules import states
from nova_pcicare.devices.rules.drive import Drive
from nova_pcicare.devices.rules.settings import Settings
from nova_pcicare.devices.rules.states import State

_BUCKETS = (1, 5, 15, 60, 300, 900, 3600, 4 * 3600, 24 * 3600)
#: Each with its meaning and its labels.
_GAUGES = {
    "devices": ("One-time-use devices by state.", "state"),
    "oldest_dirty_age_seconds": ("How long the oldest dirty device has been dirty.",),
    "oldest_wait_seconds": ("The longest wait that no delay or pause explains.",),
    "longest_clean_seconds": ("How long the oldest running clean has taken.",),
    "departed_drives": ("Drives that left with data, and are not retired.",),
    "ledger_usable": ("1 if the ledger can be read and written.",),
    "host_fault_devices": ("Devices that wait for a host fault to be fixed.", "cause"),
    "wrong_drive_slots": ("Slots that lack their server's drive, or are in doubt.",),
    "paused": ("1 if erasing is paused.",),
    "last_pass_timestamp_seconds": ("When devices were last checked.",),
}


def from_conf(conf: cfg.ConfigOpts, settings: Settings) -> list[Observer]:
    path = conf.pcicare.metrics_file
    if not path:
        return []
    if not path.endswith(".prom") or not os.access(os.path.dirname(path), os.W_OK):
        raise errors.SettingsError(
            "[pcicare] metrics_file",
            f"cannot write metrics to {path!r}",
            "Give the full path of a .prom file in a directory that nova's user "
            "can write",
        )
    return [Metrics(path, settings)]


class Metrics(Observer):
    task = "write [pcicare] metrics_file"

    def __init__(self, path: str, settings: Settings) -> None:
        self._path, self._settings = path, settings
        #: When each drive's present wait began, by its id.
        self._waiting: dict[str, float] = {}
        self._fault_causes: set[str] = set()
        self._registry = prometheus.CollectorRegistry()
        ours: dict[str, Any] = {"namespace": "nova_pcicare", "registry": self._registry}
        self._gauges = {
            name: prometheus.Gauge(name, meaning, labels, **ours)
            for name, (meaning, *labels) in _GAUGES.items()
        }
        self._durations = prometheus.Histogram(
            "clean_duration_seconds",
            "Duration of successful cleans.",
            buckets=_BUCKETS,
            **ours,
        )
        self._failures = prometheus.Counter(
            "clean_failures", "Cleans that did not finish.", **ours
        )
        self._unreserves = prometheus.Counter(
            "outside_unreserves",
            "Times that someone else unreserved a device that was not clean.",
            **ours,
        )

    def clean_ended(self, seconds: float) -> None:
        self._durations.observe(seconds)

    def clean_failed(self) -> None:
        self._failures.inc()

    def unreserved_from_outside(self, address: str) -> None:
        self._unreserves.inc()

    def surveyed(
        self, drives: Collection[Drive] | None, paused: bool, departed: int = 0
    ) -> None:
        now, gauges = time.time(), self._gauges
        gauges["ledger_usable"].set(drives is not None)
        gauges["last_pass_timestamp_seconds"].set(now)
        if drives is not None:
            counts = collections.Counter(drive.status for drive in drives)
            for state in states.SHOWN:
                gauges["devices"].labels(state).set(counts[state])
            self._waiting = {
                drive.drive_id: self._waiting.get(drive.drive_id, now)
                for drive in drives
                if self._is_held_up(drive, paused)
            }
            for name, starts in {
                "oldest_dirty_age_seconds": _since(drives, State.DIRTY),
                "longest_clean_seconds": _since(drives, State.CLEANING),
                "oldest_wait_seconds": list(self._waiting.values()),
            }.items():
                gauges[name].set(max(now - min(starts, default=now), 0))
            gauges["departed_drives"].set(departed)
            gauges["paused"].set(paused)
            gauges["wrong_drive_slots"].set(
                sum(bool(r.slot.wrong_drive or r.sighting.doubt) for r in drives)
            )
            self._count_host_faults(drives)
        prometheus.write_to_textfile(self._path, self._registry)

    def _count_host_faults(self, drives: Collection[Drive]) -> None:
        gauge = self._gauges["host_fault_devices"]
        counts = collections.Counter(
            filter(None, (r.attempt.host_fault for r in drives))
        )
        for cause in self._fault_causes - counts.keys():
            gauge.remove(cause)
        self._fault_causes = set(counts)
        for cause, count in counts.items():
            gauge.labels(cause).set(count)

    def _is_held_up(self, drive: Drive, paused: bool) -> bool:
        if self._settings.observe_only or not drive.present:
            return False
        if drive.state is State.IN_USE:
            # A resize may await its confirmation for days.
            return bool(drive.waiting_for and not drive.obstacle.migration)
        if drive.state is State.DIRTY:
            being_read = drive.attempt.progress is not None and not drive.waiting_for
            return not (paused or being_read or self._settings.delay_left(drive))
        return drive.available and not drive.slot.offered


def _since(drives: Collection[Drive], state: State) -> list[float]:
    return [drive.since for drive in drives if drive.status == state.value]
