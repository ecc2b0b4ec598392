"""A host's periodic look at its pool: join, leave, heal, and say what is wrong."""

from collections.abc import Callable, Mapping
import re
import threading
from typing import Any

from oslo_log import log as logging

from nova_pcicare import errors
from nova_pcicare.boundary.placement import PlacementError, Provider
from nova_pcicare.pools import choice
from nova_pcicare.pools.consumers import Consumer
from nova_pcicare.pools.host import metrics
from nova_pcicare.pools.host.healing import Healer
from nova_pcicare.pools.host.membership import Membership
from nova_pcicare.pools.host.provider_cache import ProviderCache
from nova_pcicare.pools.host.storage_monitor import StorageMonitor
from nova_pcicare.pools.placement import Placement

LOG = logging.getLogger(__name__)


class PoolMember:
    def __init__(
        self, conf: Any, tracker: Any, image_cache_gb: Callable[[], int]
    ) -> None:
        self._conf = conf
        self._tracker = tracker
        self._metrics = metrics.MetricsFile(conf.pcicare.metrics_file)
        self._cache = ProviderCache(tracker.reportclient)
        self._one_at_a_time = threading.Lock()
        self.placement = Placement(tracker.reportclient)
        self.monitor = StorageMonitor(conf, self.placement, self._cache, image_cache_gb)

        # What nova's last update read or worked out, so that we need not.
        self.allocations: Mapping[str, Any] = {}
        self.servers: list[Any] = []
        self.own_inventory: Mapping[str, Any] | None = None
        #: Whether the host has been on a pool since the service started.
        self.has_been_pooled = False
        self.problems: list[str] = []

    def check(self, context: Any, node: Any, updated: bool = True) -> None:
        """Unless nova's update has ``updated`` what it read, no allocation moves."""
        if not updated and not (
            self.has_been_pooled and self._cache.refill(context, node)
        ):
            return
        with self._one_at_a_time:
            state = metrics.HostState()
            try:
                self._check(context, node, updated, state)
                self._metrics.add_usage(state, self.placement)
            except PlacementError as error:
                state.problems.append(f"The next periodic task tries again. {error}")
            logged = set(map(_without_sizes, self.problems))
            for problem in state.problems:
                if _without_sizes(problem) not in logged:
                    LOG.warning("Shared storage on %s: %s", node.host, problem)
            self.problems = state.problems
            self._metrics.write(state)

    def settle_evacuated(self, server_uuid: str, node: Any) -> None:
        """Nova counts the old disk until the source returns, and a pool's for ever."""
        host = self._cache.get(node.uuid)
        seen = self.allocations.get(server_uuid)
        if not host or not seen or not Consumer.parse(server_uuid, seen).pools:
            return
        home = Membership(self.placement, self._cache, host).home

        def change(consumer: Consumer) -> Consumer:
            if node.uuid not in consumer.hosts:
                return consumer
            size = max(consumer.disks.values(), default=0)
            return consumer.with_only_disk_on(home, size)

        self.placement.rewrite([self.placement.consumer(server_uuid)], change)

    def _check(
        self, context: Any, node: Any, updated: bool, state: metrics.HostState
    ) -> None:
        host = self._cache.get(node.uuid)
        if host is None:
            return
        membership = Membership(self.placement, self._cache, host)
        consumers = {
            uuid: Consumer.parse(uuid, body) for uuid, body in self.allocations.items()
        }
        before = membership.home
        self._note_pool(membership, host.uuid, state)
        if updated:
            try:
                self._join_or_leave(membership, list(consumers.values()))
            except PlacementError:
                raise
            except errors.PciCareError as error:
                state.problems.append(f"Its pool membership is unchanged. {error}")
        if membership.home != before:
            self.monitor.required = None
            self._note_pool(membership, host.uuid, state)
            # What nova read is out of date now.
            return
        if state.pool:
            self.monitor.check_member(membership, state.pool, state)
        elif not membership.marked:
            self.monitor.check_outsider(membership, state)
        if updated and not self._conf.pcicare.observe_only:
            state.problems += self._heal(context, node, before, consumers)

    def _note_pool(
        self, membership: Membership, host_uuid: str, state: metrics.HostState
    ) -> None:
        """This needs no placement, so claims are checked through an outage too."""
        home, state.pool = membership.home, None
        if home != host_uuid:
            cached = self._cache.get(home)
            self.has_been_pooled = True
            state.pool = Provider(home, cached.name if cached else home)
            self.monitor.required = self.monitor.required or membership.storage

    def _heal(
        self, context: Any, node: Any, home: str, consumers: Mapping[str, Consumer]
    ) -> list[str]:
        servers = self.servers
        if not self.has_been_pooled:
            strays = {uuid for uuid, consumer in consumers.items() if consumer.pools}
            servers = [server for server in servers if server.uuid in strays]
        healer = Healer(self.placement, context, node, home, self._tracker.is_bfv)
        return list(healer.heal(servers, consumers))

    def _join_or_leave(self, membership: Membership, consumers: list[Consumer]) -> None:
        setting = choice.normalised(self._conf.pcicare.shared_disk_provider)
        pool = membership.wanted(setting)
        self.has_been_pooled |= bool(membership.marked)
        if pool and pool.uuid == membership.home:
            return
        if (pool or membership.marked) and self._conf.pcicare.observe_only:
            step = f"join pool {pool}" if pool else "leave its pool"
            raise choice.Unsuitable(f"It would {step}, but observe_only is set.")
        if pool:
            membership.join(pool, consumers, self.monitor.storage)
            self.has_been_pooled = True
        elif membership.marked:
            membership.leave(consumers, self.own_inventory)


def _without_sizes(problem: str) -> str:
    """A size that drifts does not make a problem new."""
    return re.sub(r"\d+ GB", "", problem)
