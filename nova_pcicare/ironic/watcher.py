"""Brings placement into step with Ironic between nova's periodic tasks."""

from collections.abc import Iterable
import dataclasses
import time
from typing import Any

from nova_pcicare.boundary.contract import IRONIC, MANAGER
from nova_pcicare.ironic import nodes
from nova_pcicare.ironic.node_cache import NodeCache
from nova_pcicare.ironic.node_cleanup import NodeCleanup
from nova_pcicare.ironic.nodes import Verdict
from nova_pcicare.ironic.poller import InTime
from nova_pcicare.ironic.reader import Answer
from nova_pcicare.ironic.reservations import Reservations

USES = (
    f"{IRONIC}.hash_ring",
    f"{MANAGER}._update_available_resource_for_node(context, nodename, ...)",
    f"{MANAGER}.driver",
)

#: The most seconds between attempts to publish a node's new description.
LONGEST_RETRY = 60


@dataclasses.dataclass
class Watcher:
    _manager: Any
    _context: Any
    _cache: NodeCache
    _reservations: Reservations
    _cleanup: NodeCleanup

    def __post_init__(self) -> None:
        #: Nodes from before the restart that are still to be reserved.
        self._untracked: set[str] | None = None
        #: Free nodes that are not ours to add, so that each is looked up once.
        self._strangers: set[str] = set()
        #: Changes that the last poll had no time for. Newer ones queue behind them.
        self._backlog: list[str] = []
        #: For a node with a new description: when it was first tried, and is due.
        self._retries: dict[str, tuple[float, float]] = {}

    def poll(self, in_time: InTime) -> bool:
        try:
            self._reserve_untracked(in_time)
        finally:
            # One node that placement refuses must not hold up the rest.
            self._follow(in_time)
        return self._cache.changed or bool(self._backlog)

    def _reserve_untracked(self, in_time: InTime) -> None:
        """This needs no answer from Ironic, since no build can succeed on them."""
        if self._untracked is None:
            self._untracked = self._reservations.untracked()
        self._untracked -= set(self._manager.rt.compute_nodes)
        if not self._untracked:
            return
        verdicts = dict.fromkeys(self._untracked, Verdict.RESERVE)
        try:
            nothing = Answer({}, (), time.monotonic())
            self._reservations.publish(verdicts, nothing, in_time)
        finally:
            self._untracked = {
                node
                for node in verdicts
                if self._reservations.differs(node, Verdict.RESERVE)
            }

    def _follow(self, in_time: InTime) -> None:
        self._reservations.keep_only(self._manager.rt.compute_nodes)
        known = set(self._manager.rt.compute_nodes)
        answer = self._cache.refresh()
        try:
            self._publish_changes(known, answer, in_time)
        finally:
            self._cleanup.retry()
        free = {n for n, node in answer.nodes.items() if nodes.obstacle(node) is None}
        self._publish_descriptions(free & known, answer, in_time)
        self._add_unknown(free - known, answer, in_time)

    def _publish_changes(
        self, known: set[str], answer: Answer, in_time: InTime
    ) -> None:
        exempt = self._reservations.exempt_servers()
        verdicts = {n: self._reservations.verdict(n, answer, exempt) for n in known}

        def unwritten(among: Iterable[str]) -> list[str]:
            return [
                n
                for n in dict.fromkeys(among)
                if n in known and self._reservations.differs(n, verdicts[n])
            ]

        changed = unwritten([*self._backlog, *known])
        # Reserve first: a node that is wrongly on offer costs a build.
        changed.sort(key=lambda n: verdicts[n] is Verdict.OFFER)
        try:
            if changed:
                changes = {node: verdicts[node] for node in changed}
                self._reservations.publish(changes, answer, in_time)
        finally:
            self._backlog = unwritten(changed)

    def _publish_descriptions(
        self, free: set[str], answer: Answer, in_time: InTime
    ) -> None:
        """Have nova update the free nodes that Ironic now describes otherwise."""
        now, in_nova = time.monotonic(), self._reservations.descriptions.of
        self._retries = {
            node: self._retries.get(node, (now, now))
            for node in free
            if answer.nodes[node].description != in_nova(node)
        }
        for node, (first, due) in sorted(self._retries.items(), key=lambda r: r[1][1]):
            if due > now:
                return
            # An allocation of the old class can keep the update failing for long.
            self._retries[node] = first, now + min(now - first, LONGEST_RETRY)
            if self._reservations.host_of(node) == self._manager.host:
                self._update(node)
                self._reservations.recheck(node)
            if answer.nodes[node].description == in_nova(node):
                del self._retries[node]
            if not in_time(answer):
                return

    def _add_unknown(self, unknown: set[str], answer: Answer, in_time: InTime) -> None:
        """Have nova track free nodes that are new, or held a deleted server.

        Taking a node over from another service is left to nova's periodic task.
        """
        host, ring = self._manager.host, self._manager.driver.hash_ring
        self._strangers &= unknown
        for node in unknown - self._strangers:
            if not in_time(answer):
                return
            ours = host.lower() in ring.get_nodes(node.encode())
            if ours and self._reservations.host_of(node) in (host, None):
                self._update(node)
            if node not in self._manager.rt.compute_nodes:
                self._strangers.add(node)

    def _update(self, node: str) -> None:
        # Nova reads a node afresh if its cache lacks it.
        self._manager.driver.node_cache.pop(node, None)
        self._manager._update_available_resource_for_node(self._context, node)
