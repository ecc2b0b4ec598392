"""Counts the hosts that each image filter would accept for some image properties."""

from __future__ import annotations

import collections
from collections.abc import Mapping
import functools
import json
import types
from typing import Any

from nova import objects
from nova.scheduler.filters import image_props_filter
import sqlalchemy as sa

from nova_pcicare.images.filter import CompatImagePropertiesFilter
from nova_pcicare.images.hv_type.servers import Cell

ENABLED_HOSTS = sa.text(
    "SELECT n.supported_instances, n.hypervisor_version, n.cpu_info "
    "FROM compute_nodes n JOIN services s ON s.host = n.host "
    "WHERE n.deleted = 0 AND s.deleted = 0 AND s.topic = 'compute' "
    "AND NOT s.disabled"
)
# What the filters read, under current and older names.
JUDGED = (
    "architecture",
    "hw_architecture",
    "hw_maxphysaddr_bits",
    "hw_vm_mode",
    "hypervisor_type",
    "hypervisor_version_requires",
    "img_hv_requested_version",
    "img_hv_type",
    "vm_mode",
)


class Hosts:
    def __init__(self) -> None:
        # Hosts that look alike to the filters are judged once.
        self._kinds: collections.Counter[str] = collections.Counter()
        self._filters = (
            image_props_filter.ImagePropertiesFilter(),
            CompatImagePropertiesFilter(),
        )
        self._count = functools.lru_cache(1024)(self._judge)

    def add(self, cell: Cell) -> None:
        with cell.database.connect() as connection:
            for supported, version, cpu_info in connection.execute(ENABLED_HOSTS):
                kind = {
                    "supported_instances": json.loads(supported or "[]"),
                    "hypervisor_version": version,
                    "cpu_info": _address_bits(cpu_info),
                }
                self._kinds[json.dumps(kind)] += 1

    def accepting(self, properties: Mapping[str, Any]) -> tuple[int, ...]:
        """Return the counts under nova's filter and under ours."""
        judged = {name: properties[name] for name in JUDGED if name in properties}
        return self._count(json.dumps(judged))

    def _judge(self, properties: str) -> tuple[int, ...]:
        hosts = [
            (types.SimpleNamespace(**json.loads(kind)), count)
            for kind, count in self._kinds.items()
        ]
        try:
            image = objects.ImageMeta.from_dict({"properties": json.loads(properties)})
            spec = objects.RequestSpec(image=image)
            return tuple(
                sum(count for host, count in hosts if each.host_passes(host, spec))
                for each in self._filters
            )
        except (ValueError, TypeError):
            # Nova refuses such properties too, whatever the host.
            return 0, 0


def _address_bits(cpu_info: str | None) -> dict[str, Any]:
    try:
        return {"maxphysaddr": json.loads(cpu_info or "")["maxphysaddr"]}
    except (ValueError, KeyError, TypeError):
        # Some drivers report free text here.
        return {}
