"""Says what needs a part that does not fit this nova, or None if nothing does.

It uses little of nova, which has just turned out to differ from what we know.
"""

from __future__ import annotations

from collections.abc import Callable

import nova.conf
from nova.scheduler.client import report
from nova.virt import node

from nova_pcicare import text
from nova_pcicare.devices import traits
from nova_pcicare.pools import pool_traits
from nova_pcicare.pools.placement import Placement

CONF = nova.conf.CONF

#: The start of a trait that a provider has while the part looks after it.
_MARKS = {"devices": traits.MANAGED, "pools": pool_traits.POOL}
_WHAT = {"devices": "has one-time-use devices", "pools": "has disks on a pool"}


def nowhere(part: str) -> None:
    return None


def in_this_cloud(part: str) -> str | None:
    return _ask(part, "this cloud", lambda p: bool(p.traits_in_use(_MARKS[part])))


def on_this_host(part: str) -> str | None:
    tagged = any("one_time_use" in spec for spec in CONF.pci.device_spec)
    if part == "devices" and tagged and not CONF.pcicare.observe_only:
        return f"this host {_WHAT[part]}"

    def has_mark(placement: Placement) -> bool:
        # A host that has never started has no identity, and so no provider.
        host = node.read_local_node_uuid()
        return bool(host) and any(
            placement.providers(in_tree=host, required=trait)
            for trait in placement.traits_in_use(_MARKS[part])
        )

    return _ask(part, "this host", has_mark)


def _ask(part: str, place: str, has_mark: Callable[[Placement], bool]) -> str | None:
    try:
        # Not nova's shared client, whose connection the workers would inherit.
        found = has_mark(Placement(report.SchedulerReportClient()))
    except Exception as error:
        cause = text.one_line(error).rstrip(".")
        return f"placement cannot say whether {place} {_WHAT[part]} ({cause})"
    return f"{place} {_WHAT[part]}" if found else None
