"""Finds out which traits placement accepts.

It refuses a provider's whole list for one standard trait that its os-traits lacks,
and nova then fails its resource update and every claim on the host.
"""

from collections.abc import Iterable, Set
import contextlib
import math
import re
import time
from typing import Any

from oslo_log import log as logging

from nova_pcicare import text
from nova_pcicare.boundary.placement import NotFound, Placement, PlacementError
from nova_pcicare.devices import traits

LOG = logging.getLogger(__name__)

#: Placement may be upgraded under us.
RETRY_INTERVAL = 3600
_WELL_FORMED = re.compile(r"[A-Z0-9_]{1,255}")


def delete_unused(client: Any, dropped: Set[str]) -> None:
    """Keep a trait that names something out of placement once no provider has it."""
    placement = Placement(client)
    for prefix in traits.NAMING:
        if any(name.startswith(prefix) for name in dropped):
            with contextlib.suppress(PlacementError):
                unused = f"/traits?associated=false&name=startswith:{prefix}"
                for name in placement.send("get", unused)["traits"]:
                    placement.send("delete", f"/traits/{name}")


class TraitNames:
    def __init__(self, client: Any) -> None:
        self._placement = Placement(client)
        self._accepted: set[str] = set()
        self._refused_at: dict[str, float] = {}

    def usable(self, names: Iterable[str]) -> frozenset[str]:
        wanted, now = frozenset(names), time.monotonic()
        # Any host may have deleted these since we last asked.
        self._accepted -= traits.naming(self._accepted)
        for name in sorted(wanted - self._accepted):
            if now - self._refused_at.get(name, -math.inf) <= RETRY_INTERVAL:
                continue
            try:
                self._ask(name)
                self._accepted.add(name)
            except PlacementError as error:
                if error.status not in (400, 403, 404):
                    break
                self._refused_at[name] = now
                # Old clouds lack this one as a rule, and a custom one replaces it.
                (LOG.debug if name == traits.ONE_TIME_USE else LOG.warning)(
                    "Placement does not accept the trait %s (HTTP %d), so devices go "
                    "without it. A standard one needs a newer os-traits in placement.",
                    text.one_line(name),
                    error.status,
                )
        return wanted & self._accepted

    def _ask(self, name: str) -> None:
        if not _WELL_FORMED.fullmatch(name):
            raise PlacementError("It is no trait's name.", 400)
        try:
            self._placement.send("get", f"/traits/{name}")
        except NotFound:
            if not name.startswith("CUSTOM_"):
                raise
            self._placement.send("put", f"/traits/{name}", None)
