"""A copy of this service's nodes, kept current by asking Ironic only for changes.

Every change to a node takes its lock, or writes its row, and so moves its
``updated_at``. A node that is deleted shows only in the count of its shard.
"""

from __future__ import annotations

import dataclasses
import math
import time

from oslo_log import log as logging

from nova_pcicare.ironic.nodes import Node
from nova_pcicare.ironic.reader import Answer, NoAnswer, Reader, Update, Updates

LOG = logging.getLogger(__name__)

#: Seconds by which polls overlap. MariaDB keeps whole seconds, a change is stamped
#: before it is committed, and each conductor stamps by its own clock.
OVERLAP = 5
#: Beyond these, a list of all nodes is likely to cost Ironic less.
MOST_UPDATES = 256
MOST_DOUBTS = 20


@dataclasses.dataclass(frozen=True)
class _Position:
    """How far the last poll read."""

    polled_at: float
    newest: float
    count: int | None
    #: How many nodes had changed, as a guess at the next poll's page size.
    updates: int


class NodeCache:
    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._nodes: dict[str, Node] = {}
        self._position: _Position | None = None
        self._doubted: set[str] = set()
        #: Whether the last refresh found a change.
        self.changed = False

    def read(self, uuid: str) -> Answer:
        """Ask for one node. Any thread may."""
        answer = self._reader.own_node(uuid)
        if answer.nodes.get(uuid) != self._nodes.get(uuid):
            self._doubted.add(uuid)
        return answer

    def compare(self, uuid: str, listed: Node | None) -> None:
        """Check the copy against nova's periodic list, which costs Ironic no more."""
        copy = self._nodes.get(uuid)
        if copy and not listed and copy.instance:
            # Nova leaves out a node that holds another service's instance.
            return
        if listed != (copy and dataclasses.replace(copy, locked=False)):
            self._doubted.add(uuid)

    def refresh(self) -> Answer:
        doubted = self._doubted.copy()
        self._doubted -= doubted
        try:
            return self._refresh(doubted)
        except NoAnswer:
            self._doubted |= doubted
            raise

    def _refresh(self, doubted: set[str]) -> Answer:
        asked_at, last = time.monotonic(), self._position
        count, refusal = self._count()
        # A node that has left the shard is among the changes of another.
        any_shard = count is None or bool(last and count != last.count)
        page, updates = self._updates(any_shard)
        if refusal and not (last and last.count is None):
            LOG.warning(
                "Deleted nodes are noticed only at nova's periodic task, because "
                "Ironic does not list its shards. That needs API version 1.82 and "
                "the policy baremetal:shards:get. %s",
                refusal,
            )
        read = {update.uuid: update.node for update in updates or ()}
        if self._account_for(updates, count) and len(doubted) <= MOST_DOUBTS:
            for uuid in doubted - read.keys():
                read[uuid] = self._reader.own_node(uuid).nodes.get(uuid)
            nodes = {uuid: node for uuid, node in (self._nodes | read).items() if node}
            answer = Answer(nodes, read, asked_at)
        else:
            nodes = self._reader.own_nodes()
            answer = Answer(nodes, nodes, asked_at)
        stamps = [update.updated_at or -math.inf for update in page.newest_first]
        newest = max(stamps, default=-math.inf)
        self._position = _Position(page.now, newest, count, len(updates or ()))
        self.changed, self._nodes = nodes != self._nodes, nodes
        return answer

    def _account_for(self, updates: list[Update] | None, count: int | None) -> bool:
        """Whether these are all the changes, so that no node has gone unseen."""
        if updates is None or self._position is None:
            return False
        before = self._position.count
        if before is None or count is None:
            return before == count
        arrived = sum(bool(u.node) and u.uuid not in self._nodes for u in updates)
        left = sum(not u.in_shard and u.uuid in self._nodes for u in updates)
        return count == before + arrived - left

    def _count(self) -> tuple[int | None, NoAnswer | None]:
        try:
            return self._reader.count(), None
        except NoAnswer as refusal:
            return None, refusal

    def _updates(self, any_shard: bool) -> tuple[Updates, list[Update] | None]:
        """A page, and those on it since the last poll: None if they may be more."""
        if not (last := self._position):
            return self._reader.updates(1, any_shard), None
        limit = min(2 * last.updates + 1, MOST_UPDATES)
        while True:
            # A longer page, not the next one: a node that changes moves to the top.
            page = self._reader.updates(limit, any_shard)
            old = _first_old(page.newest_first, last)
            if old is not None or not page.more:
                return page, page.newest_first[:old]
            if limit == MOST_UPDATES:
                return page, None
            limit = min(limit * 8, MOST_UPDATES)


def _first_old(newest_first: list[Update], last: _Position) -> int | None:
    # A stamp above all that were seen is new, however slow the conductor's clock.
    horizon = min(last.polled_at - OVERLAP, last.newest)
    dated = False
    for index, update in enumerate(newest_first):
        if update.updated_at is not None:
            dated = True
            if update.updated_at <= horizon:
                return index
        elif dated:
            # Undated nodes come last, except on PostgreSQL.
            return index
    return None
