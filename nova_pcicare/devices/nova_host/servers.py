"""Asks nova's database what became of a server that had a device here."""

from __future__ import annotations

import functools
from typing import Any

from nova import exception, objects
from nova.compute import instance_actions, vm_states
import nova.conf

from nova_pcicare.boundary.contract import MANAGER
from nova_pcicare.boundary.placement import Placement
from nova_pcicare.devices import keeping
from nova_pcicare.devices.host import Resident
from nova_pcicare.devices.nova_host import departures, outage
from nova_pcicare.devices.rules.facts import Server
from nova_pcicare.devices.rules.states import Cause

CONF = nova.conf.CONF
USES = (f"{MANAGER}._deleted_old_enough(instance, timeout)",)

_OVER = departures.FAILED | {"confirmed", "reverted", "completed", "done"}
_UNDER_WAY = {"pre-migrating", "migrating", "post-migrating", "preparing", "running"}
_SHELVED = (vm_states.SHELVED, vm_states.SHELVED_OFFLOADED)


def has_compute_service(context: Any, host: str) -> bool:
    with outage.of_conductor():
        services = objects.ServiceList.get_by_host(context, host)
    return any(service.binary == "nova-compute" for service in services)


def last_migration(context: Any, uuid: str) -> int:
    with outage.of_conductor():
        return max((move.id for move in _migrations(context, uuid)), default=0)


def resident(context: Any, host: str, uuid: str) -> Resident | None:
    with outage.of_conductor():
        try:
            found = objects.Instance.get_by_uuid(context, uuid, ["metadata", "flavor"])
        except (exception.InstanceNotFound, exception.InvalidUUID):
            return None
    keeps = functools.partial(keeping.keeps, found.metadata, found.flavor.extra_specs)
    return Resident(found.display_name, keeps) if found.host == host else None


def describe(
    manager: Any, context: Any, uuid: str, after_migration: int | None
) -> Server:
    with outage.of_conductor():
        try:
            instance = objects.Instance.get_by_uuid(
                context.elevated(read_deleted="yes"),
                uuid,
                expected_attrs=[],
            )
        except exception.InvalidUUID:
            return Server(gone=True)
        except exception.InstanceNotFound:
            return _without_a_row(manager, uuid)
        if instance.deleted or instance.vm_state == vm_states.DELETED:
            return Server(
                gone=True,
                project_id=instance.project_id,
                launched=bool(instance.launched_at),
                reapable=bool(instance.deleted)
                and _reaper_would_act(manager, instance),
            )
        migrations = _migrations(context, uuid)
        return _living(context, manager.host, instance, migrations, after_migration)


def _without_a_row(manager: Any, uuid: str) -> Server:
    """It was deleted and archived, or it took its history to another cell."""
    with outage.of_placement():
        found = Placement(manager.reportclient).send("get", f"/allocations/{uuid}")
    return Server(Cause.UNKNOWN) if found["allocations"] else Server(gone=True)


def _migrations(context: Any, uuid: str) -> list[Any]:
    found = objects.MigrationList.get_by_filters(context, {"instance_uuid": uuid})
    return sorted(found, key=lambda migration: migration.id)


def _reaper_would_act(manager: Any, instance: Any) -> bool:
    return bool(
        CONF.running_deleted_instance_action != "noop"
        and CONF.running_deleted_instance_poll_interval >= 0
        and manager._deleted_old_enough(instance, CONF.running_deleted_instance_timeout)
    )


def _living(
    context: Any, host: str, instance: Any, migrations: list[Any], after: int | None
) -> Server:
    ours = [m for m in migrations if host in (m.source_compute, m.dest_compute)]
    left_by = ours[-1] if ours and ours[-1].source_compute == host else None
    moving = next((m for m in migrations[-1:] if m.status not in _OVER), None)
    # A restart in mid-move ends the server's task, and leaves the migration.
    died = bool(moving and not instance.task_state and moving.status in _UNDER_WAY)
    broke = left_by and (left_by.status == "error" or (died and left_by is moving))
    failed = left_by if broke else None
    has_moved = bool(migrations) or instance.host != host
    left_data = has_moved and not departures.never_arrived(migrations, after)

    def keeps(is_storage: bool) -> bool:
        # Each of these is a request to the conductor, the first time.
        return keeping.keeps(instance.metadata, instance.flavor.extra_specs, is_storage)

    return Server(
        cause=_cause(context, host, instance, migrations, after),
        misses_storage=left_data and keeps(is_storage=True),
        misses_any=left_data and keeps(is_storage=False),
        arrived=frozenset(m.id for m in migrations if m.status == "confirmed"),
        project_id=instance.project_id,
        lives_here=instance.host == host,
        launched=bool(instance.launched_at),
        moving=moving.uuid if moving else None,
        move_died=died,
        failed_migration=failed.uuid if failed else None,
        never_reached=_never_reached(instance, failed),
    )


def _cause(
    context: Any, host: str, instance: Any, migrations: list[Any], after: int | None
) -> Cause:
    @functools.cache
    def is_this_host(name: str) -> bool:
        # Migrations keep the name that a host had at the time.
        return name == host or bool(name and not has_compute_service(context, name))

    def was_shelved() -> bool:
        if instance.vm_state in _SHELVED or not instance.launched_at:
            return bool(instance.launched_at)
        actions = objects.InstanceActionList.get_by_instance_uuid(
            context, instance.uuid
        )
        return any(each.action == instance_actions.SHELVE for each in actions)

    built_elsewhere = not instance.launched_at or not is_this_host(instance.host)
    return departures.cause(
        migrations, after, is_this_host, was_shelved, built_elsewhere
    )


def _never_reached(instance: Any, failed: Any) -> frozenset[str]:
    if not failed or failed.dest_compute != failed.source_compute:
        return frozenset()
    move = instance.migration_context
    if not move or move.migration_id != failed.id:
        return frozenset()
    new, old = move.new_pci_devices or (), move.old_pci_devices or ()
    return frozenset({row.address for row in new} - {row.address for row in old})
