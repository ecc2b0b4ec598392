"""Hooks that teach `nova-manage placement heal_allocations` and `audit` of pools."""

from collections.abc import Collection
import dataclasses
from typing import Any

from nova import context as nova_context
from nova import exception, objects
from nova.scheduler.client import report

from nova_pcicare.boundary.contract import Call, hook
from nova_pcicare.boundary.placement import PlacementError
from nova_pcicare.pools import lookup, moves, pool_traits
from nova_pcicare.pools.consumers import Consumer
from nova_pcicare.pools.host import healing
from nova_pcicare.pools.placement import Placement

_COMMANDS = "nova.cmd.manage:PlacementCommands"
_UUIDS_IN_A_QUERY = 500


@hook(f"{_COMMANDS}._heal_missing_alloc(ctxt, instance, ...)")
def _heal(call: Call) -> Any:
    """Nova asks the host for the disk, fails, and heals no further server."""
    payload = call()
    wanted = Consumer.parse(call.instance.uuid, payload)
    for host, size in wanted.disks.items():
        try:
            pool = lookup.joined_pool(Placement(report.report_client_singleton()), host)
        except PlacementError as error:
            raise exception.AllocationUpdateFailed(
                consumer_uuid=call.instance.uuid, error=str(error)
            ) from error
        if pool:
            moved = wanted.with_only_disk_on(pool, size)
            payload["allocations"] = moved.body()["allocations"]
    return payload


@dataclasses.dataclass
class _AllBut:
    """So that a consumer which arrives during the audit is not taken for an orphan."""

    orphans: set[str]

    def __contains__(self, consumer_uuid: str) -> bool:
        return consumer_uuid not in self.orphans


@hook(f"{_COMMANDS}._get_instances_and_current_migrations(ctxt, cn_uuid)")
def _rightful_consumers(call: Call) -> Any:
    """A pool is no compute node, so nova takes all of its consumers for orphans."""
    found = call()
    placement = Placement(report.report_client_singleton())
    if found is not False or pool_traits.SHARING not in placement.traits(call.cn_uuid):
        return found
    consumers = set(placement.disks_on(call.cn_uuid))
    nodes = {host.name for host in lookup.hosts_of(placement, call.cn_uuid)}
    # First, since a server is in its cell before its build request goes.
    builds = objects.BuildRequestList.get_all(call.ctxt)
    orphans = consumers - {build.instance_uuid for build in builds}
    # A cell that is down raises here, which is better than deleting its disks.
    for cell in objects.CellMappingList.get_all(call.ctxt):
        with nova_context.target_cell(call.ctxt, cell) as cell_context:
            orphans -= _in_use(cell_context, sorted(orphans), nodes)
    return _AllBut(orphans), []


def _in_use(context: Any, uuids: list[str], nodes: Collection[str]) -> set[str]:
    used: set[str] = set()
    for start in range(0, len(uuids), _UUIDS_IN_A_QUERY):
        some = uuids[start : start + _UUIDS_IN_A_QUERY]
        servers = objects.InstanceList.get_by_filters(
            context,
            {"uuid": some, "deleted": False, "soft_deleted": True},
            expected_attrs=[],
        )
        used.update(
            server.uuid
            for server in servers
            if server.node in nodes
            or server.task_state
            or server.vm_state == "building"
        )
        migrations = objects.MigrationList.get_by_filters(context, {"uuid": some})
        used.update(m.uuid for m in migrations if m.status not in healing.OVER)
    return used


@hook(
    f"{_COMMANDS}._delete_allocations_from_consumer(ctxt, placement, provider, "
    "consumer_uuid, ...)"
)
def _delete_orphan(call: Call) -> Any:
    """As with a local disk, the disk goes with the host's part of an allocation."""
    if call.provider["uuid"] == call.provider.get("root_provider_uuid"):
        moves.release_pool(
            Placement(call.placement), call.consumer_uuid, call.provider["uuid"]
        )
    return call()
