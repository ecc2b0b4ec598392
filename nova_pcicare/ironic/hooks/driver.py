"""Switches the Ironic part on, and hooks nova's Ironic driver."""

import contextlib
from typing import Any

from nova import context as nova_context
import nova.conf
from openstack import exceptions as sdk_errors

from nova_pcicare.boundary import patching, tracker
from nova_pcicare.boundary.contract import IRONIC, MANAGER, Call, hook
from nova_pcicare.ironic import nodes
from nova_pcicare.ironic.dry_run import DryRun
from nova_pcicare.ironic.hooks.builds import Builds, lost_race
from nova_pcicare.ironic.hooks.next_node import NextNode
from nova_pcicare.ironic.landings import Landings
from nova_pcicare.ironic.node_cache import NodeCache
from nova_pcicare.ironic.node_cleanup import NodeCleanup
from nova_pcicare.ironic.poller import Poller
from nova_pcicare.ironic.reader import NoAnswer, Reader
from nova_pcicare.ironic.reservations import Reservations
from nova_pcicare.ironic.watcher import Watcher

CONF = nova.conf.CONF

USES = (
    f"{IRONIC}._node_from_cache(...)",
    f"{IRONIC}.clean_networks_preparation(instance, network_info)",
    f"{IRONIC}.ironic_connection",
    f"{IRONIC}.node_cache",
    f"{MANAGER}.compute_task_api",
)


class DriverHooks:
    def __init__(self, driver: Any) -> None:
        options = CONF.pcicare
        on_landing = (
            options.ironic_reserve_policy.lower() == "landing"
            and not CONF.workarounds.skip_reserve_in_use_ironic_nodes
        )
        intervals = options.ironic_watch_interval, options.ironic_idle_watch_interval
        manager, context = tracker.manager_of(driver), nova_context.get_admin_context()
        self._driver, self._tracker = driver, manager.rt
        reader = Reader(self._connect, CONF.ironic.shard, CONF.ironic.conductor_group)
        self.cache = NodeCache(reader)
        landings, cleanup = Landings(), NodeCleanup(self._connect, reader)
        reservations = Reservations(manager, context, self.cache, landings, on_landing)
        placement = manager.rt.reportclient
        self.builds = Builds(placement, reader, landings, reservations, cleanup)
        #: Under observe_only. No build is followed then, so nova's code runs unchanged.
        self.dry_run: DryRun | None = None
        if options.observe_only:
            self.dry_run = DryRun(manager, self.cache, reservations)
            self.poller = Poller(self.dry_run.poll, *intervals)
        else:
            watcher = Watcher(manager, context, self.cache, reservations, cleanup)
            self.poller = Poller(watcher.poll, *intervals)
            patching.on_objects(self.builds, manager)
            patching.on_objects(NextNode(manager, landings), manager.compute_task_api)
            patching.on_objects(reservations, manager.rt)
        patching.on_objects(self, driver, manager)

    def health(self) -> dict[str, Any]:
        return {"last_pass": self.poller.succeeded_at}

    def stop(self) -> None:
        self.builds.cleanup.stop()
        self.poller.stop()

    def _connect(self) -> Any:
        return self._driver.ironic_connection

    @hook(f"{MANAGER}.pre_start_hook(...)")
    def _then_watch(self, call: Call) -> None:
        # The tracker knows neither its nodes nor its service before this, and the
        # service takes builds right after it.
        call()
        self.poller.start()

    @hook(f"{IRONIC}.get_available_nodes(...)")
    def _get_available_nodes(self, call: Call) -> Any:
        listed: list[str] = call()
        cache = self._driver.node_cache.copy()
        for uuid in {*cache, *self._tracker.compute_nodes.copy()}:
            self.cache.compare(uuid, _node(cache[uuid]) if uuid in cache else None)
        return listed

    @hook(f"{IRONIC}.get_available_resource(nodename)")
    def _get_available_resource(self, call: Call) -> Any:
        resources = call()
        description = _node(self._driver._node_from_cache(call.nodename)).description
        self.builds.reservations.descriptions.audit(call.nodename, description)
        return resources

    @hook(f"{IRONIC}.update_provider_tree(provider_tree, nodename, ...)")
    def _update_provider_tree(self, call: Call) -> None:
        # Nova goes by a list of nodes that may predate a whole build (LP 1974070).
        before = call.provider_tree.data(call.nodename).inventory
        call()
        after = call.provider_tree.data(call.nodename).inventory
        cached = _node(self._driver._node_from_cache(call.nodename))
        if self.dry_run:
            reserved = any(inventory["reserved"] for inventory in after.values())
            self.dry_run.note_update(call.nodename, reserved, cached.description)
            return
        offered = bool(after) and all(
            name in before and not before[name].get("reserved") for name in after
        )
        reserved = self.builds.reservations.decide(call.nodename, cached, not offered)
        for inventory in after.values():
            inventory["reserved"] = inventory["total"] if reserved else 0
        call.provider_tree.update_inventory(call.nodename, after)

    @hook(f"{IRONIC}.prepare_for_spawn(instance)")
    def _prepare_for_spawn(self, call: Call) -> None:
        with self.builds.step(call.instance):
            call()

    @hook(
        f"{IRONIC}.prepare_networks_before_block_device_mapping(instance, network_info)"
    )
    def _prepare_networks(self, call: Call) -> None:
        with self.builds.step(call.instance, call.network_info):
            self.builds.check(call.instance)
            call()

    @hook(f"{IRONIC}._plug_vif(node, port_id)")
    def _plug_vif(self, call: Call) -> None:
        if not self.builds.landings.on(call.node.id):
            call()
            return
        attach = self._driver.ironic_connection.attach_vif_to_node
        try:
            attach(call.node.id, call.port_id, retry_on_conflict=False)
        except sdk_errors.HttpException as error:
            # Nova takes any 409 to mean "attached already", so behind a lock it
            # would deploy a server without this port.
            if lost_race(error):
                attach(call.node.id, call.port_id, retry_on_conflict=True)
            else:
                call()

    @hook(
        f"{IRONIC}.spawn(context, instance, image_meta, injected_files, "
        "admin_password, allocations, network_info, ...)"
    )
    def _spawn(self, call: Call) -> None:
        with self.builds.step(call.instance, call.network_info):
            self.builds.check(call.instance)
            call()

    @hook(f"{IRONIC}._wait_for_active(instance)")
    def _wait_for_active(self, call: Call) -> None:
        if landing := self.builds.landings.of(call.instance.uuid):
            landing.deploying = True
        call()

    @hook(f"{IRONIC}.clean_networks_preparation(instance, ...)")
    def _clean_networks(self, call: Call) -> None:
        if not self._has_left(call.instance):
            call()

    @hook(f"{IRONIC}._cleanup_deploy(node, instance, network_info)")
    def _cleanup_deploy(self, call: Call) -> None:
        if self._has_left(call.instance):
            return
        # Nova clears the node's instance without looking at whose it is.
        with contextlib.suppress(NoAnswer):
            now = None if self.dry_run else self.builds.reader.node(call.node.id)
            if now and now.instance not in (None, call.instance.uuid):
                self._driver.clean_networks_preparation(
                    call.instance, call.network_info
                )
                return
        call()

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
