"""Under ``observe_only``, logs what the watcher would write to placement."""

from __future__ import annotations

from collections.abc import Container
from typing import Any

from oslo_log import log as logging

from nova_pcicare.ironic import nodes
from nova_pcicare.ironic.node_cache import NodeCache
from nova_pcicare.ironic.nodes import Description, Node, Verdict
from nova_pcicare.ironic.poller import InTime
from nova_pcicare.ironic.reservations import Reservations

LOG = logging.getLogger(__name__)


class DryRun:
    def __init__(
        self, manager: Any, cache: NodeCache, reservations: Reservations
    ) -> None:
        self._manager = manager
        self._cache = cache
        self._reservations = reservations
        #: What nova last sent to placement: whether reserved, and how described.
        self._in_nova: dict[str, tuple[bool, Description]] = {}
        #: The steps that have been logged, and are still not taken.
        self._logged: dict[str, str | None] | None = None

    def note_update(self, node: str, reserved: bool, description: Description) -> None:
        self._in_nova[node] = reserved, description

    def poll(self, in_time: InTime) -> bool:
        if self._logged is None:
            LOG.warning("observe_only is set, so nodes are managed as by nova alone.")
            for uuid in sorted(self._reservations.untracked()):
                _log(uuid, "keep it reserved: this service no longer tracks it")
            self._logged = {}
        found = self._cache.refresh().nodes
        for uuid in self._in_nova.copy().keys() - set(self._manager.rt.compute_nodes):
            del self._in_nova[uuid]
        exempt = self._reservations.exempt_servers()
        steps = {
            uuid: _step(found.get(uuid), *in_nova, exempt)
            for uuid, in_nova in self._in_nova.copy().items()
        }
        for uuid, step in steps.items():
            if step and step != self._logged.get(uuid):
                _log(uuid, step)
        self._logged = steps
        return self._cache.changed


def _step(
    node: Node | None, reserved: bool, description: Description, exempt: Container[str]
) -> str | None:
    verdict = nodes.verdict(node, exempt)
    if node and verdict is Verdict.OFFER:
        if node.description != description:
            return "offer it under its new resource class, traits or properties"
        return "offer it" if reserved else None
    if verdict is Verdict.RESERVE and not reserved:
        cause = "holds an instance" if node and node.instance else nodes.obstacle(node)
        return f"reserve it: it {cause}"
    return None


def _log(node: str, step: str) -> None:
    LOG.info("Node %s: observe_only is set. Would %s.", node, step)
