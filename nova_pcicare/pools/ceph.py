"""A Ceph pool, as the ``ceph`` and ``rbd`` programs describe it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
import dataclasses
import functools
import json
import subprocess
from typing import Any

from nova_pcicare import text
from nova_pcicare.pools.backing import Backing, Space, StorageError, digest

_TIMEOUT = 30
_ERRORS = (OSError, subprocess.SubprocessError, ValueError, LookupError, TypeError)
_ERASURE_CODED = 3


class Ceph(Backing):
    def __init__(self, pool: str, user: str | None, conf_file: str | None) -> None:
        self._pool = pool
        self._arguments = ["--id", user] if user else []
        self._arguments += ["--conf", conf_file] if conf_file else []

    def __str__(self) -> str:
        return f"the Ceph pool {self._pool}"

    def identity(self, create: bool = False) -> str:
        return self._identity_of(self._pool)

    def space(self) -> Space:
        name = self._data_pool(self._pool)
        raw_free, pools = self._usage()
        if name not in pools:
            raise StorageError(
                f"Ceph has no pool {text.one_line(name)}. Check [libvirt] "
                "images_rbd_pool, and Ceph's rbd_default_data_pool."
            )
        # Both count each byte once. Nova's total counts every replica.
        used, free = pools[name]["stored"], pools[name]["max_avail"]
        if quota := pools[name].get("quota_bytes"):
            free = max(min(free, quota - used), 0)
        try:
            # After the figures, so that a failure just before them is seen.
            doubt = self._ask(["ceph", "status"], _degradation)
            free = min(free, int(raw_free / self._raw_bytes_per_byte(name)))
        except StorageError as error:
            doubt = f"its health cannot be read ({error})"
        return dataclasses.replace(Space.of(used, free), doubt=doubt)

    def rivals(self, identities: Collection[str]) -> set[str]:
        others = set(identities) - {self.identity()}
        names = {self._identity_of(name): name for name in others and self._usage()[1]}
        on_cluster = others & names.keys()
        try:
            osds = self._osds_by_pool() if on_cluster else {}
            return {
                identity
                for identity in on_cluster
                if osds[self._data_pool(self._pool)] & osds[self._home(names[identity])]
            }
        except (StorageError, KeyError):
            # The pools of one cluster have the same OSDs unless they are given others.
            return on_cluster

    def _identity_of(self, pool: str) -> str:
        return digest(f"{self._cluster}/{pool}".encode())

    def _usage(self) -> tuple[int, dict[str, Any]]:
        """Return the cluster's free raw bytes, and each pool's statistics."""

        def parse(answer: Any) -> tuple[int, dict[str, Any]]:
            raw = answer["stats"]
            pools = {pool["name"]: pool["stats"] for pool in answer["pools"]}
            return raw.get("total_avail_bytes", raw["total_bytes"]), pools

        usage: tuple[int, dict[str, Any]] = self._ask(["ceph", "df", "detail"], parse)
        return usage

    def _data_pool(self, pool: str) -> str:
        """With erasure coding, images_rbd_pool holds only the images' metadata.

        Librbd knows which of ceph.conf, the monitors and the pool has the last word.
        """
        options = self._ask(
            ["rbd", "config", "pool", "list", pool],
            lambda answer: {option["name"]: option["value"] for option in answer},
        )
        return str(options.get("rbd_default_data_pool") or pool)

    def _home(self, others_pool: str) -> str:
        """Our user may have no access to another pool's own settings."""
        try:
            return self._data_pool(others_pool)
        except StorageError:
            return others_pool

    def _details(self, parse: Callable[[dict[str, Any]], Any]) -> Any:
        return self._ask(
            ["ceph", "osd", "pool", "ls", "detail"],
            lambda answer: parse({pool["pool_name"]: pool for pool in answer}),
        )

    def _raw_bytes_per_byte(self, name: str) -> float:
        size, kind, profile = self._details(
            lambda pools: [
                pools[name][key] for key in ("size", "type", "erasure_code_profile")
            ]
        )
        if kind != _ERASURE_CODED:
            return float(size)
        command = ["ceph", "osd", "erasure-code-profile", "get", profile]
        return float(size / self._ask(command, lambda answer: int(answer["k"])))

    def _osds_by_pool(self) -> dict[str, set[int]]:
        by_rule = self._ask(["ceph", "osd", "crush", "dump"], _osds_by_rule)
        return dict(
            self._details(
                lambda pools: {n: by_rule[pools[n]["crush_rule"]] for n in pools}
            )
        )

    @functools.cached_property
    def _cluster(self) -> str:
        return str(self._ask(["ceph", "fsid"], lambda answer: answer["fsid"]))

    def _ask(self, command: list[str], parse: Callable[[Any], Any]) -> Any:
        try:
            answer = subprocess.run(
                [*command, "--format=json", *self._arguments],
                capture_output=True,
                check=True,
                text=True,
                timeout=_TIMEOUT,
            )
            return parse(json.loads(answer.stdout))
        except _ERRORS as error:
            reason = str(getattr(error, "stderr", None) or error).strip()
            raise StorageError(
                text.one_line(f"`{' '.join(command)}` failed: {reason}")
                + ". Check [libvirt] images_rbd_pool, rbd_user and "
                "images_rbd_ceph_conf."
            ) from error


def _degradation(status: Any) -> str | None:
    """Ceph divides by the copies that exist, so MAX AVAIL rises as they are lost."""
    if status["osdmap"]["num_up_osds"] < status["osdmap"]["num_in_osds"]:
        return "OSDs are down"
    groups = status["pgmap"]["pgs_by_state"]
    states = {state for group in groups for state in group["state_name"].split("+")}
    return "objects lack copies" if states & {"degraded", "undersized"} else None


def _osds_by_rule(crush: Any) -> dict[int, set[int]]:
    """A rule for one class of device takes a bucket that has only those."""
    buckets = {bucket["id"]: bucket["items"] for bucket in crush["buckets"]}

    def under(item: int) -> Iterator[int]:
        if item not in buckets:
            yield item
        for child in buckets.get(item, ()):
            yield from under(child["id"])

    return {
        rule["rule_id"]: {
            osd
            for step in rule["steps"]
            if step["op"] == "take"
            for osd in under(step["item"])
        }
        for rule in crush["rules"]
    }
