"""Hooks on a compute host by which a server keeps its drives, or is not moved."""

from __future__ import annotations

import contextlib
import dataclasses
from typing import Any

from nova import exception, objects, utils
from oslo_log import log as logging

from nova_pcicare.boundary.contract import LIBVIRT, MANAGER, TRACKER, Call, hook
from nova_pcicare.boundary.placement import Placement, PlacementError
from nova_pcicare.devices import keeping
from nova_pcicare.devices.hooks import own_devices
from nova_pcicare.devices.hooks.allocated_devices import provider_of
from nova_pcicare.devices.nova_host import reallocation
from nova_pcicare.devices.nova_host.adapter import NovaHost
from nova_pcicare.devices.service import DeviceService

LOG = logging.getLogger(__name__)

USES = (f"{MANAGER}.image_api",)


@dataclasses.dataclass
class KeptDriveHooks:
    host: NovaHost
    service: DeviceService

    def _keeps_data(self, instance: Any) -> bool:
        asked = self.host, self.service, instance
        return bool(own_devices.kept(*asked) or own_devices.missing_kept(*asked))

    @hook(f"{MANAGER}._shelve_instance(context, instance, image_id, ...)")
    def _shelve(self, call: Call) -> Any:
        if self._keeps_data(call.instance):
            with contextlib.suppress(exception.NovaException):
                # The API has made it, for the snapshot.
                call.owner.image_api.delete(call.context, call.image_id)
            raise exception.Forbidden(keeping.SHELVE)
        return call()

    @hook(f"{MANAGER}._shelve_offload_instance(context, instance, ...)")
    def _offload(self, call: Call) -> Any:
        if self._keeps_data(call.instance):
            # Nova's periodic task would leave its own task state behind.
            call.instance.task_state = None
            call.instance.save()
            raise exception.Forbidden(keeping.SHELVE)
        return call()

    @hook(f"{MANAGER}._prep_snapshot_based_resize_at_source(ctxt, instance, ...)")
    def _move_to_another_cell(self, call: Call) -> Any:
        if self._keeps_data(call.instance):
            raise exception.Forbidden(keeping.OTHER_CELL)
        return call()

    @hook(f"{LIBVIRT}.check_can_live_migrate_source(context, instance, ...)")
    def _live_migrate(self, call: Call) -> Any:
        if self._keeps_data(call.instance):
            raise exception.MigrationPreCheckError(reason=keeping.LIVE_MIGRATION)
        return call()

    @hook(f"{TRACKER}._drop_pci_devices(instance, nodename, prefix)")
    def _free_only_what_it_left(self, call: Call) -> Any:
        move, field = call.instance.migration_context, f"{call.prefix}pci_devices"
        if not (staying := own_devices.in_both(move)):
            return call()
        left = [row for row in getattr(move, field) if row.id not in staying]
        with utils.temporary_mutation(
            move, **{field: objects.PciDeviceList(objects=left)}
        ):
            return call()

    @hook(
        f"{MANAGER}._confirm_resize(context, instance, migration)",
        f"{MANAGER}._delete_allocation_after_move(context, instance, migration)",
    )
    def _take_back_allocations(self, call: Call) -> Any:
        """The migration has held those of the kept drives, in case of a revert."""
        move, server = call.migration, call.instance
        if move.source_compute == move.dest_compute and self.service.enforcing:
            rows = own_devices.current(self.host, server)
            providers = {uuid for row in rows if (uuid := provider_of(row))}
            placement = Placement(self.host.tracker.reportclient)
            try:
                reallocation.hand_on(placement, move.uuid, server.uuid, providers)
            except PlacementError as error:
                LOG.warning(
                    "Server %s has no allocation of its drives: %s", server.uuid, error
                )
        return call()
