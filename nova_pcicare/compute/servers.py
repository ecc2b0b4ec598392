"""Asks nova's database what became of a server that had a device here."""

from typing import Any

from nova import exception, objects
from nova.compute import vm_states
import nova.conf

from nova_pcicare.compute import outage
from nova_pcicare.devices.host import Server
from nova_pcicare.devices.states import Cause

CONF = nova.conf.CONF

_FAILED = {"error", "failed", "cancelled"}
_OVER = _FAILED | {"confirmed", "reverted", "completed", "done"}


def describe(manager: Any, context: Any, uuid: str) -> Server:
    with outage.waiting_on("the conductor"):
        try:
            instance = objects.Instance.get_by_uuid(
                context.elevated(read_deleted="yes"),
                uuid,
                expected_attrs=[],
            )
        except (exception.InstanceNotFound, exception.InvalidUUID):
            return Server(gone=True)
        if instance.deleted or instance.vm_state == vm_states.DELETED:
            return Server(
                gone=True,
                project_id=instance.project_id,
                reapable=bool(instance.deleted)
                and _reaper_would_act(manager, instance),
            )
        migrations = objects.MigrationList.get_by_filters(
            context, {"instance_uuid": uuid}
        )
        return _living(manager.host, instance, sorted(migrations, key=lambda m: m.id))


def _reaper_would_act(manager: Any, instance: Any) -> bool:
    return bool(
        CONF.running_deleted_instance_action != "noop"
        and CONF.running_deleted_instance_poll_interval >= 0
        and manager._deleted_old_enough(instance, CONF.running_deleted_instance_timeout)
    )


def _living(host: str, instance: Any, migrations: list[Any]) -> Server:
    ours = [m for m in migrations if host in (m.source_compute, m.dest_compute)]
    left_by = ours[-1] if ours and ours[-1].source_compute == host else None
    failed = left_by if left_by and left_by.status == "error" else None
    return Server(
        cause=_cause(instance, left_by, moved=bool(ours)),
        project_id=instance.project_id,
        lives_here=instance.host == host,
        moving=any(migration.status not in _OVER for migration in migrations[-1:]),
        failed_migration=failed.uuid if failed else None,
        never_reached=_never_reached(instance, failed),
    )


def _cause(instance: Any, left_by: Any, moved: bool) -> Cause:
    if (
        left_by
        and left_by.migration_type == "evacuation"
        and left_by.status not in _FAILED
    ):
        return Cause.EVACUATE
    if instance.vm_state in (vm_states.SHELVED, vm_states.SHELVED_OFFLOADED):
        return Cause.SHELVE
    return Cause.MOVE if moved else Cause.DELETE


def _never_reached(instance: Any, failed: Any) -> frozenset[str]:
    if not failed or failed.dest_compute != failed.source_compute:
        return frozenset()
    move = instance.migration_context
    if not move or move.migration_id != failed.id:
        return frozenset()
    return frozenset(device.address for device in move.new_pci_devices or ())
