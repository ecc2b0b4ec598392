"""A host's periodic look at its pool: join, leave, heal, and say what is wrong."""

from collections.abc import Mapping
import threading
from typing import Any

from oslo_log import log as logging

from nova_pcicare import errors
from nova_pcicare.storage import backing, choice
from nova_pcicare.storage.consumers import Consumer
from nova_pcicare.storage.healing import Healer
from nova_pcicare.storage.membership import Membership
from nova_pcicare.storage.nova_cache import NovaCache
from nova_pcicare.storage.placement import Placement, PlacementError, Provider
from nova_pcicare.storage.transfer import Transfer

LOG = logging.getLogger(__name__)


class Keeper:
    def __init__(self, conf: Any, tracker: Any) -> None:
        self._conf = conf
        self._tracker = tracker
        self._backing = backing.from_conf(conf)
        self._cache = NovaCache(tracker.reportclient)
        self._one_at_a_time = threading.Lock()
        self.placement = Placement(tracker.reportclient)
        self.transfer = Transfer(self.placement)

        # What nova's last update read or worked out, so that we need not.
        self.allocations: Mapping[str, Any] = {}
        self.servers: list[Any] = []
        self.own_inventory: Mapping[str, Any] | None = None
        #: Whether the host has been on a pool since the service started.
        self.has_been_pooled = False
        self.problems: list[str] = []

    def look(self, context: Any, node: Any) -> None:
        with self._one_at_a_time:
            problems: list[str] = []
            try:
                self._look(context, node, problems)
            except PlacementError as error:
                problems.append(f"The next periodic task tries again. {error}")
            for problem in problems:
                if problem not in self.problems:
                    LOG.warning("Shared storage on %s: %s", node.host, problem)
            self.problems = problems

    def settle_evacuated(self, server_uuid: str, node: Any) -> None:
        """Nova counts the old disk until the source returns, and a pool's for ever."""
        host = self._cache.get(node.uuid)
        seen = self.allocations.get(server_uuid)
        if not host or not seen or not Consumer.parse(server_uuid, seen).pools:
            return
        home = Membership(self.placement, self._cache, self.transfer, host).home

        def change(consumer: Consumer) -> Consumer:
            size = max(consumer.disks.values(), default=0)
            return consumer.with_only_disk_on(home, size)

        self.transfer.run([self.placement.consumer(server_uuid)], change)

    def _look(self, context: Any, node: Any, problems: list[str]) -> None:
        host = self._cache.get(node.uuid)
        if host is None:
            return
        membership = Membership(self.placement, self._cache, self.transfer, host)
        consumers = {
            uuid: Consumer.parse(uuid, body) for uuid, body in self.allocations.items()
        }
        before = membership.home
        setting = choice.normalised(self._conf.pcicare.shared_disk_provider)
        try:
            pool = membership.wanted(setting)
            self._follow(membership, pool, list(consumers.values()))
        except PlacementError:
            raise
        except errors.PciCareError as error:
            problems.append(f"The host goes on as it is. {error}")
        if membership.home != before or self._conf.pcicare.observe_only:
            # What nova read is out of date now.
            return
        servers = self.servers
        if not self.has_been_pooled:
            strays = {uuid for uuid, consumer in consumers.items() if consumer.pools}
            servers = [server for server in servers if server.uuid in strays]
        healer = Healer(self.placement, context, node, before, self._tracker.is_bfv)
        problems.extend(healer.heal(servers, consumers))

    def _follow(
        self, membership: Membership, pool: Provider | None, consumers: list[Consumer]
    ) -> None:
        self.has_been_pooled |= bool(membership.marked)
        if pool and pool.uuid == membership.home:
            membership.check_storage(pool, self._backing)
        elif (pool or membership.marked) and self._conf.pcicare.observe_only:
            step = f"join pool {pool}" if pool else "leave its pool"
            raise choice.Unsuitable(f"It would {step}, but observe_only is set.")
        elif pool:
            membership.join(pool, consumers, self._backing)
            self.has_been_pooled = True
        elif membership.marked:
            membership.leave(consumers, self.own_inventory)
