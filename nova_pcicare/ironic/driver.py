"""``compute_driver = pcicare.IronicDriver``"""

from collections.abc import Callable
import contextlib
from typing import Any

from nova import context as nova_context
import nova.conf
from nova.virt.ironic import driver
from openstack import exceptions as sdk_errors

from nova_pcicare import conf, nova_names
from nova_pcicare.compute import hooking
from nova_pcicare.ironic import conflicts, nodes, nova_contract
from nova_pcicare.ironic.builds import Builds
from nova_pcicare.ironic.landings import Landings
from nova_pcicare.ironic.leftovers import Leftovers
from nova_pcicare.ironic.next_node import NextNode
from nova_pcicare.ironic.reader import NoAnswer, Reader
from nova_pcicare.ironic.reservations import Reservations
from nova_pcicare.ironic.watcher import Watcher

CONF = nova.conf.CONF
conf.register(CONF)


class IronicDriver(driver.IronicDriver):  # type: ignore[misc]
    builds: Builds
    watcher: Watcher

    def init_host(self, host: str) -> None:
        nova_names.require(nova_contract.NOVA_NAMES)
        on_landing = (
            CONF.pcicare.ironic_reserve_policy.lower() == "landing"
            and not CONF.workarounds.skip_reserve_in_use_ironic_nodes
        )
        interval = CONF.pcicare.ironic_watch_interval
        super().init_host(host)
        nova_names.require_attributes(self, nova_contract.DRIVER_ATTRIBUTES)

        manager, context = self.virtapi._compute, nova_context.get_admin_context()
        reader = Reader(self._connect, CONF.ironic.shard, CONF.ironic.conductor_group)
        landings, leftovers = Landings(), Leftovers(self._connect, reader)
        reservations = Reservations(manager, context, reader, landings, on_landing)
        placement = manager.rt.reportclient
        self.builds = Builds(placement, reader, landings, reservations, leftovers)
        self.watcher = Watcher(
            manager, context, reader, reservations, leftovers, interval
        )
        hooking.wrap(manager, "_do_build_and_run_instance", self.builds.follow)
        reschedule = NextNode(manager, landings).reschedule
        hooking.wrap(manager.compute_task_api, "build_instances", reschedule)
        hooking.wrap(manager.rt, "_update_to_placement", reservations.watch_update)
        hooking.wrap(manager, "pre_start_hook", self._then_watch)

    def _connect(self) -> Any:
        return self.ironic_connection

    def _then_watch(self, pre_start: Callable[..., None], *args: Any) -> None:
        # The tracker knows neither its nodes nor its service before this.
        pre_start(*args)
        self.watcher.start()

    def cleanup_host(self, host: str) -> None:
        if hasattr(self, "watcher"):
            self.builds.leftovers.stop()
            self.watcher.stop()
        super().cleanup_host(host)

    def update_provider_tree(
        self, provider_tree: Any, nodename: str, allocations: Any = None
    ) -> None:
        # Nova goes by a list of nodes that may predate a whole build (LP 1974070).
        before = provider_tree.data(nodename).inventory
        super().update_provider_tree(provider_tree, nodename, allocations)
        after = provider_tree.data(nodename).inventory
        offered = bool(after) and all(
            name in before and not before[name].get("reserved") for name in after
        )
        node = self._node_from_cache(nodename)
        cached = nodes.Node(
            node.provision_state,
            node.power_state,
            node.instance_id,
            node.is_maintenance,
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
            now = self.builds.reader.node(node.id)
            if now and now.instance not in (None, instance.uuid):
                self.clean_networks_preparation(instance, network_info)
                return
        super()._cleanup_deploy(node, instance, network_info)

    def _has_left(self, instance: Any) -> bool:
        """Whether the node is seen to already, so nova need not wait on its lock."""
        landing = self.builds.landings.of(instance.uuid)
        return bool(landing and landing.lost)
