"""Decides which nodes are reserved, for nova's updates and for the watcher."""

from __future__ import annotations

from collections.abc import Callable, Container
import dataclasses
import time
from typing import Any

from nova import exception, objects
from oslo_log import log as logging

from nova_pcicare.boundary import placement, tracker
from nova_pcicare.boundary.contract import TRACKER, Call, hook
from nova_pcicare.ironic import nodes
from nova_pcicare.ironic.landings import Landings
from nova_pcicare.ironic.node_cache import NodeCache
from nova_pcicare.ironic.nodes import Description, Node, Verdict
from nova_pcicare.ironic.reader import Answer, NoAnswer

LOG = logging.getLogger(__name__)

#: Seconds for which an answer from Ironic can release a node.
FRESH_FOR = 2


def is_fresh(answer: Answer) -> bool:
    return time.monotonic() - answer.answered_at <= FRESH_FOR


class Descriptions:
    """How each node is described in placement and in nova's database.

    A description is None when its parts may come from different times.
    """

    def __init__(self) -> None:
        self._audited: dict[str, Description | None] = {}
        self._updating: dict[str, Description | None] = {}
        self._published: dict[str, Description | None] = {}

    def of(self, node: str) -> Description | None:
        return self._published.get(node)

    def audit(self, node: str, description: Description) -> None:
        """Nova reads capabilities only in an audit, and traits in every update."""
        self._audited[node] = description

    def begin_update(self, node: str, description: Description) -> bool:
        """Return whether the update leaves the description as it is known to be."""
        whole = self._audited.get(node, description) == description
        self._updating[node] = description if whole else None
        return whole and self._published.get(node, description) == description

    def end_update(self, node: str, succeeded: bool) -> None:
        if node in self._updating:
            sent = self._updating.pop(node)
            self._published[node] = sent if succeeded or sent == self.of(node) else None

    def forget(self, node: str) -> None:
        self._published[node] = None

    def keep_only(self, known: Container[str]) -> None:
        _keep_only(known, self._audited, self._published)


@dataclasses.dataclass
class Reservations:
    _manager: Any
    _context: Any
    _cache: NodeCache
    _landings: Landings
    on_landing: bool

    def __post_init__(self) -> None:
        self.descriptions = Descriptions()
        #: Whether placement has each node reserved. Missing when in doubt.
        self._published: dict[str, bool] = {}
        #: For each node, the time before which no question can release it.
        self._busy_at: dict[str, float] = {}

    def exempt_servers(self) -> Container[str]:
        if self.on_landing:
            return ()
        host = self._manager.host
        return set(objects.InstanceList.get_uuids_by_host(self._context, host))

    def outdate_answers(self, node: str) -> None:
        self._busy_at[node] = time.monotonic()

    def keep_only(self, known: Container[str]) -> None:
        _keep_only(known, self._published, self._busy_at)
        self.descriptions.keep_only(known)

    def _held(self, node: str) -> bool:
        return any(self.on_landing or each.lost for each in self._landings.on(node))

    # Within nova's resource update, which holds the tracker's lock

    def decide(self, node: str, cached: Node, reserved: bool) -> bool:
        """Whether to reserve a node. Nova's cache only prompts a question."""
        # Nova lists a node that is in use only if the server is this service's.
        exempt = [cached.instance] if cached.instance and not self.on_landing else []
        # Nova writes the inventory before the traits and capabilities, so a node
        # whose description changes is offered only after the whole update.
        unchanged = self.descriptions.begin_update(node, cached.description)
        if self._held(node) or not unchanged:
            reserved = True
        elif _applied(nodes.verdict(cached, exempt), reserved) != reserved:
            reserved = _applied(self._ask(node, cached.description), reserved)
        self._published[node] = reserved
        return reserved

    def _ask(self, node: str, description: Description | None) -> Verdict:
        try:
            found = self._cache.read(node).nodes.get(node)
        except NoAnswer as error:
            LOG.warning("Node %s is reserved until Ironic answers: %s", node, error)
            return Verdict.RESERVE
        verdict = _verdict(found, description, self.exempt_servers())
        if verdict is not Verdict.OFFER:
            self.outdate_answers(node)
        return verdict

    @hook(f"{TRACKER}._update_to_placement(context, compute_node, ...)")
    def _watch_update(self, call: Call) -> None:
        """The update may fail after we have decided."""
        node = call.compute_node
        try:
            call()
        except Exception as error:
            self._published.pop(node.uuid, None)
            self.descriptions.end_update(node.uuid, succeeded=False)
            tracker.expire(self._manager.rt.reportclient, node.uuid)
            # Placement cannot drop a resource class that is allocated. Nova takes
            # that for a PCI error, and refuses to start.
            if not isinstance(error.__context__, exception.InventoryInUse):
                raise
            LOG.warning(
                "Node %s has a new resource class in Ironic, and an allocation of "
                "its old one. It is reserved until that allocation is deleted.",
                node.uuid,
            )
            self.descriptions.forget(node.uuid)
            self._set_reserved(node.uuid, True)
        else:
            self.descriptions.end_update(node.uuid, succeeded=True)

    # Between nova's updates

    def verdict(self, node: str, answer: Answer, exempt: Container[str]) -> Verdict:
        return _verdict(answer.nodes.get(node), self.descriptions.of(node), exempt)

    def differs(self, node: str, verdict: Verdict) -> bool:
        if verdict is Verdict.LEAVE:
            return False
        reserved = verdict is Verdict.RESERVE or self._held(node)
        return self._published.get(node) != reserved

    def recheck(self, node: str) -> None:
        answer = self._cache.read(node)
        verdict = self.verdict(node, answer, self.exempt_servers())
        if self.differs(node, verdict):
            self.publish({node: verdict}, answer)

    def publish(
        self,
        verdicts: dict[str, Verdict],
        answer: Answer,
        in_time: Callable[[Answer], bool] = is_fresh,
    ) -> None:
        """Write in the order given, while there is time, and at least once.

        The lock is taken once for all, since each taking queues behind every claim.
        """
        refusal = None
        with tracker.locked():
            for node, verdict in verdicts.items():
                try:
                    self._write(node, verdict, answer)
                except placement.PlacementError as error:
                    refusal = error
                    if error.status is None:
                        break
                if not in_time(answer):
                    break
        if refusal:
            raise refusal

    def _write(self, node: str, verdict: Verdict, answer: Answer) -> None:
        reserved = verdict is Verdict.RESERVE or self._held(node)
        if self.host_of(node) != self._manager.host:
            # Nova goes on tracking a node until its next periodic task, though
            # another service has taken it over (LP 1853009).
            self._published[node] = reserved
            return
        if reserved:
            self.outdate_answers(node)
        elif not self._may_release(node, answer):
            return
        self._set_reserved(node, reserved)

    def _may_release(self, node: str, answer: Answer) -> bool:
        if answer.asked_at <= self._busy_at.get(node, 0):
            return False
        if node in answer.read and is_fresh(answer):
            # An update may have run while we waited for the lock.
            return self.verdict(node, answer, ()) is Verdict.OFFER
        return self._ask(node, self.descriptions.of(node)) is Verdict.OFFER

    def _set_reserved(self, node: str, reserved: bool) -> None:
        """Hold the tracker's lock."""
        self._published.pop(node, None)
        client = self._manager.rt.reportclient
        try:
            # Directly, which costs less than a resource update.
            changed = placement.Placement(client).change(
                node, "inventories", lambda found: placement.reserving(found, reserved)
            )
        except placement.NotFound:
            changed = False  # Providers are nova's to make.
        finally:
            tracker.expire(client, node)
        self._published[node] = reserved
        if changed:
            LOG.info("Node %s is %s.", node, "reserved" if reserved else "offered")

    def host_of(self, node: str) -> str | None:
        try:
            return str(objects.ComputeNode.get_by_uuid(self._context, node).host)
        except exception.ComputeHostNotFound:
            return None

    def untracked(self) -> set[str]:
        """Nodes that the scheduler can send builds to, and the tracker would refuse.

        Nova keeps the record of a node that it no longer lists, and never updates it.
        """
        host = self._manager.host
        try:
            records = objects.ComputeNodeList.get_all_by_host(self._context, host)
        except exception.NotFound:
            return set()
        return {each.uuid for each in records} - set(self._manager.rt.compute_nodes)


def _keep_only(known: Container[str], *tables: dict[str, Any]) -> None:
    for table in tables:
        for node in [node for node in list(table) if node not in known]:
            table.pop(node, None)


def _verdict(
    node: Node | None, in_nova: Description | None, exempt: Container[str]
) -> Verdict:
    verdict = nodes.verdict(node, exempt)
    if node and verdict is Verdict.OFFER and node.description != in_nova:
        return Verdict.RESERVE
    return verdict


def _applied(verdict: Verdict, reserved: bool) -> bool:
    return reserved if verdict is Verdict.LEAVE else verdict is Verdict.RESERVE
