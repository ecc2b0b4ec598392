"""Finds out which traits placement accepts.

It refuses a provider's whole list for one standard trait that its os-traits lacks,
and nova then fails its resource update and every claim on the host.
"""

from collections.abc import Iterable
import contextlib
import re
import time
from typing import Any

from oslo_log import log as logging

from nova_pcicare import text
from nova_pcicare.compute import outage
from nova_pcicare.devices.host import Unreachable

LOG = logging.getLogger(__name__)

#: Placement may be upgraded under us.
RETRY_INTERVAL = 3600
_MICROVERSION = "1.6"
_WELL_FORMED = re.compile(r"[A-Z0-9_]{1,255}")


class TraitNames:
    def __init__(self, client: Any) -> None:
        self._client = client
        self._accepted: set[str] = set()
        self._refused_at: dict[str, float] = {}

    def usable(self, names: Iterable[str]) -> frozenset[str]:
        wanted, now = frozenset(names), time.monotonic()
        with contextlib.suppress(Unreachable), outage.waiting_on("placement"):
            for name in sorted(wanted - self._accepted):
                refused_at = self._refused_at.get(name)
                if refused_at is None or now - refused_at > RETRY_INTERVAL:
                    self._ask(name)
        return wanted & self._accepted

    def _ask(self, name: str) -> None:
        status, url = 400, f"/traits/{name}"
        if _WELL_FORMED.fullmatch(name):
            status = self._client.get(url, version=_MICROVERSION).status_code
        if status == 404 and name.startswith("CUSTOM_"):
            status = self._client.put(url, None, version=_MICROVERSION).status_code
        if status < 300:
            self._accepted.add(name)
        elif status in (400, 403, 404):
            self._refused_at[name] = time.monotonic()
            LOG.warning(
                "Placement does not accept the trait %s (HTTP %d), so devices go "
                "without it. A standard trait needs a newer os-traits in placement.",
                text.one_line(name),
                status,
            )
