"""Ends a resize or migration that nova abandons while its source is at work.

A copy makes that step last for hours, so a restart or a delete often falls into it.
"""

from __future__ import annotations

from collections.abc import Iterator
import contextlib
import dataclasses
from typing import Any

from nova import exception, objects, utils
from nova.compute import task_states, vm_states
from oslo_log import log as logging

from nova_pcicare.boundary.contract import CLIENT, MANAGER, Call, hook
from nova_pcicare.devices.hooks import own_devices
from nova_pcicare.devices.nova_host.adapter import NovaHost

LOG = logging.getLogger(__name__)

USES = (
    f"{CLIENT}.delete_allocation_for_instance(context, uuid, consumer_type, force)",
    f"{MANAGER}._power_on(context, instance)",
    f"{MANAGER}._revert_allocation(context, instance, migration)",
)


@dataclasses.dataclass
class BrokenMoveHooks:
    host: NovaHost

    @hook(f"{MANAGER}._init_instance(context, instance)")
    def _after_a_restart(self, call: Call) -> None:
        """Nova leaves the destination allocated, and fails to start the guest again."""
        manager, context, server = call.owner, call.context, call.instance
        was_leaving = server.task_state == task_states.RESIZE_MIGRATING
        if not (was_leaving and server.host == manager.host and self._is_ours(server)):
            call()
            return
        with _logged_only(server):
            migration = own_devices.migration_of(context, server)
            manager._revert_allocation(context, server, migration)
            migration.status = "error"
            migration.save()
        # Nova's revert reads the old flavor, which it sets only after this step.
        with utils.temporary_mutation(server, old_flavor=server.flavor):
            server.obj_reset_changes(["old_flavor"])
            call()
        with _logged_only(server):
            # On Ceph the revert fails all the same, for want of a snapshot.
            ran = server.system_metadata.get("old_vm_state") != vm_states.STOPPED
            if ran and not own_devices.runs(self.host, server):
                manager._power_on(context, server)

    @hook(f"{MANAGER}._resize_instance(context, instance, image, migration, ...)")
    def _after_a_delete(self, call: Call) -> None:
        """Nova would hand the source's allocations back to the deleted server."""
        ours = self._is_ours(call.instance)
        try:
            call()
        except Exception:
            with _logged_only(call.instance):
                if ours and _is_deleted(call.context, call.instance.uuid):
                    call.owner.reportclient.delete_allocation_for_instance(
                        call.context, call.migration.uuid, "migration", force=True
                    )
            raise

    def _is_ours(self, server: Any) -> bool:
        move = server.migration_context
        rows = (move and "old_pci_devices" in move and move.old_pci_devices) or ()
        return any(row.address in self.host.addresses() for row in rows)


def _is_deleted(context: Any, uuid: str) -> bool:
    try:
        found = objects.Instance.get_by_uuid(context, uuid, expected_attrs=[])
    except exception.InstanceNotFound:
        return True
    return bool(found.task_state == task_states.DELETING)


@contextlib.contextmanager
def _logged_only(server: Any) -> Iterator[None]:
    try:
        yield
    except Exception:
        LOG.exception("The move of server %s could not be undone.", server.uuid)
