"""``compute_driver = pcicare.IronicDriver``"""

from collections.abc import Callable
import contextlib
from typing import Any

from nova import context as nova_context
import nova.conf
from nova.virt.ironic import driver
from openstack import exceptions as sdk_errors

from nova_pcicare import conf
from nova_pcicare.boundary import contract, patching
from nova_pcicare.ironic import nodes, nova_contract
from nova_pcicare.ironic.dry_run import Observer
from nova_pcicare.ironic.hooks import conflicts
from nova_pcicare.ironic.hooks.builds import Builds
from nova_pcicare.ironic.hooks.next_node import NextNode
from nova_pcicare.ironic.landings import Landings
from nova_pcicare.ironic.node_cache import Mirror
from nova_pcicare.ironic.node_cleanup import Leftovers
from nova_pcicare.ironic.poller import Poller
from nova_pcicare.ironic.reader import NoAnswer, Reader
from nova_pcicare.ironic.reservations import Reservations
from nova_pcicare.ironic.watcher import Watcher

CONF = nova.conf.CONF
conf.register(CONF)


class IronicDriver(driver.IronicDriver):  # type: ignore[misc]
    builds: Builds
    mirror: Mirror
    poller: Poller
    #: Under observe_only. No build is followed then, so nova's code runs unchanged.
    observer: Observer | None = None

    def init_host(self, host: str) -> None:
        contract.require(nova_contract.NOVA_NAMES)
        options = CONF.pcicare
        on_landing = (
            options.ironic_reserve_policy.lower() == "landing"
            and not CONF.workarounds.skip_reserve_in_use_ironic_nodes
        )
        intervals = options.ironic_watch_interval, options.ironic_idle_watch_interval
        super().init_host(host)
        contract.require_attributes(self, nova_contract.DRIVER_ATTRIBUTES)

        manager, context = self.virtapi._compute, nova_context.get_admin_context()
        reader = Reader(self._connect, CONF.ironic.shard, CONF.ironic.conductor_group)
        self.mirror = Mirror(reader)
        landings, leftovers = Landings(), Leftovers(self._connect, reader)
        reservations = Reservations(manager, context, self.mirror, landings, on_landing)
        placement = manager.rt.reportclient
        self.builds = Builds(placement, reader, landings, reservations, leftovers)
        patching.wrap(manager, "pre_start_hook", self._then_watch)
        if options.observe_only:
            self.observer = Observer(manager, self.mirror, reservations)
            self.poller = Poller(self.observer.poll, *intervals)
            return
        watcher = Watcher(manager, context, self.mirror, reservations, leftovers)
        self.poller = Poller(watcher.poll, *intervals)
        patching.wrap(manager, "_do_build_and_run_instance", self.builds.follow)
        reschedule = NextNode(manager, landings).reschedule
        patching.wrap(manager.compute_task_api, "build_instances", reschedule)
        patching.wrap(manager.rt, "_update_to_placement", reservations.watch_update)

    def _connect(self) -> Any:
        return self.ironic_connection

    def _then_watch(self, pre_start: Callable[..., None], *args: Any) -> None:
        # The tracker knows neither its nodes nor its service before this, and the
        # service takes builds right after it.
        pre_start(*args)
        self.poller.start()

    def cleanup_host(self, host: str) -> None:
        if hasattr(self, "poller"):
            self.builds.leftovers.stop()
            self.poller.stop()
        super().cleanup_host(host)

    def get_available_nodes(self, refresh: bool = False) -> list[str]:
        listed: list[str] = super().get_available_nodes(refresh)
        cache = self.node_cache.copy()
        for uuid in {*cache, *self.virtapi._compute.rt.compute_nodes.copy()}:
            self.mirror.compare(uuid, _node(cache[uuid]) if uuid in cache else None)
        return listed

    def get_available_resource(self, nodename: str) -> Any:
        resources = super().get_available_resource(nodename)
        description = _node(self._node_from_cache(nodename)).description
        self.builds.reservations.descriptions.audit(nodename, description)
        return resources

    def update_provider_tree(
        self, provider_tree: Any, nodename: str, allocations: Any = None
    ) -> None:
        # Nova goes by a list of nodes that may predate a whole build (LP 1974070).
        before = provider_tree.data(nodename).inventory
        super().update_provider_tree(provider_tree, nodename, allocations)
        after = provider_tree.data(nodename).inventory
        cached = _node(self._node_from_cache(nodename))
        if self.observer:
            reserved = any(inventory["reserved"] for inventory in after.values())
            self.observer.note_update(nodename, reserved, cached.description)
            return
        offered = bool(after) and all(
            name in before and not before[name].get("reserved") for name in after
        )
        reserved = self.builds.reservations.decide(nodename, cached, not offered)
        for inventory in after.values():
            inventory["reserved"] = inventory["total"] if reserved else 0
        provider_tree.update_inventory(nodename, after)

    def prepare_for_spawn(self, instance: Any) -> None:
        with self.builds.step(instance):
            super().prepare_for_spawn(instance)

    def prepare_networks_before_block_device_mapping(
        self, instance: Any, network_info: Any
    ) -> None:
        with self.builds.step(instance, network_info):
            self.builds.check(instance)
            super().prepare_networks_before_block_device_mapping(instance, network_info)

    def _plug_vif(self, node: Any, port_id: str) -> None:
        if not self.builds.landings.on(node.id):
            super()._plug_vif(node, port_id)
            return
        attach = self.ironic_connection.attach_vif_to_node
        try:
            attach(node.id, port_id, retry_on_conflict=False)
        except sdk_errors.HttpException as error:
            # Nova takes any 409 to mean "attached already", so behind a lock it
            # would deploy a server without this port.
            if conflicts.cause(error):
                attach(node.id, port_id, retry_on_conflict=True)
            else:
                super()._plug_vif(node, port_id)

    def spawn(self, context: Any, instance: Any, *args: Any, **kwargs: Any) -> None:
        with self.builds.step(instance, kwargs.get("network_info")):
            self.builds.check(instance)
            super().spawn(context, instance, *args, **kwargs)

    def _wait_for_active(self, instance: Any) -> None:
        if landing := self.builds.landings.of(instance.uuid):
            landing.deploying = True
        super()._wait_for_active(instance)

    def clean_networks_preparation(self, instance: Any, network_info: Any) -> None:
        if not self._has_left(instance):
            super().clean_networks_preparation(instance, network_info)

    def _cleanup_deploy(
        self, node: Any, instance: Any, network_info: Any = None
    ) -> None:
        if self._has_left(instance):
            return
        # Nova clears the node's instance without looking at whose it is.
        with contextlib.suppress(NoAnswer):
            now = None if self.observer else self.builds.reader.node(node.id)
            if now and now.instance not in (None, instance.uuid):
                self.clean_networks_preparation(instance, network_info)
                return
        super()._cleanup_deploy(node, instance, network_info)

    def _has_left(self, instance: Any) -> bool:
        """Whether the node is seen to already, so nova need not wait on its lock."""
        landing = self.builds.landings.of(instance.uuid)
        return bool(landing and landing.lost)


def _node(cached: Any) -> nodes.Node:
    """From nova's cache, which does not say whether a node is locked."""
    return nodes.Node(
        cached.provision_state,
        cached.power_state,
        cached.instance_id,
        cached.is_maintenance,
        nodes.describe(cached.resource_class, cached.traits, cached.properties),
    )
