"""Follows Ironic between nova's periodic tasks."""

from collections.abc import Iterable
import threading
import time
from typing import Any

from keystoneauth1 import exceptions as keystone_errors
from oslo_log import log as logging

from nova_pcicare import text
from nova_pcicare.ironic import inventory, nodes, reservations
from nova_pcicare.ironic.leftovers import Leftovers
from nova_pcicare.ironic.nodes import Verdict
from nova_pcicare.ironic.reader import Answer, NoAnswer, Reader

LOG = logging.getLogger(__name__)

STOP_TIMEOUT = 3


class Watcher:
    def __init__(
        self,
        manager: Any,
        context: Any,
        reader: Reader,
        reserved: reservations.Reservations,
        leftovers: Leftovers,
        interval: float,
    ) -> None:
        self._manager = manager
        self._context = context
        self._reader = reader
        self._reservations = reserved
        self._leftovers = leftovers
        self._interval = interval
        self._thread = threading.Thread(
            target=self._run, name="pcicare-ironic", daemon=True
        )
        self._stopping = threading.Event()
        #: Free nodes that are not ours to add, so that each is looked up once.
        self._strangers: set[str] = set()
        #: Changes that the last look had no time for. Newer ones queue behind them.
        self._backlog: list[str] = []
        self._trouble: str | None = None

    def start(self) -> None:
        if self._thread.ident is None:
            self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        if self._thread.is_alive():
            self._thread.join(STOP_TIMEOUT)

    def _run(self) -> None:
        pause = self._interval
        while not self._stopping.wait(pause):
            started = time.monotonic()
            try:
                self.look()
            except NoAnswer as error:
                self._report("Ironic", error)
            except (
                keystone_errors.ClientException,
                inventory.PlacementRefused,
            ) as error:
                self._report("placement", error)
            except Exception:
                LOG.exception("A look at Ironic's nodes failed. It will be repeated.")
            else:
                self._report(None)
            # However slow Ironic is, leave it some rest.
            spent = time.monotonic() - started
            pause = max(self._interval - spent, self._interval / 4)

    def _report(self, service: str | None, error: Exception | None = None) -> None:
        if service and service != self._trouble:
            LOG.warning(
                "Nodes stay as they are in placement until %s answers: %s",
                service,
                text.one_line(error),
            )
        elif self._trouble and not service:
            LOG.info("Nodes are followed again: %s answers.", self._trouble)
        self._trouble = service

    def look(self) -> None:
        known = set(self._manager.rt.compute_nodes)
        self._reservations.keep_only(known)
        # When every node that is not free is reserved, the rest need no listing.
        answer = self._reader.own_nodes(only_free=self._reservations.on_landing)
        try:
            self._publish_changes(known, answer)
        finally:
            self._leftovers.retry()
        self._add_unknown(known, answer)

    def _in_time(self, answer: Answer) -> bool:
        """What a look has no time for waits for the next, and a newer answer."""
        return reservations.is_fresh(answer) and not self._stopping.is_set()

    def _publish_changes(self, known: set[str], answer: Answer) -> None:
        exempt = self._reservations.exempt_servers()
        verdicts = {n: nodes.verdict(answer.nodes.get(n), exempt) for n in known}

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
                self._reservations.publish(changes, answer, self._in_time)
        finally:
            self._backlog = unwritten(changed)

    def _add_unknown(self, known: set[str], answer: Answer) -> None:
        """Have nova track free nodes that are new, or held a deleted server.

        Taking a node over from another service is left to nova's periodic task.
        """
        host, ring = self._manager.host, self._manager.driver.hash_ring
        unknown = {
            uuid
            for uuid, node in answer.nodes.items()
            if uuid not in known and nodes.obstacle(node) is None
        }
        self._strangers &= unknown
        for node in unknown - self._strangers:
            if not self._in_time(answer):
                return
            ours = host.lower() in ring.get_nodes(node.encode())
            if ours and self._reservations.host_of(node) in (host, None):
                self._manager._update_available_resource_for_node(self._context, node)
            if node not in self._manager.rt.compute_nodes:
                self._strangers.add(node)
