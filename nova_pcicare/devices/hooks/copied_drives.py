"""Hooks by which a cold migration copies the drives that its server keeps."""

from __future__ import annotations

from collections.abc import Callable
import contextlib
import dataclasses
import functools
from typing import Any

from nova import exception
from nova.compute import task_states
import nova.conf
from oslo_log import log as logging
import oslo_messaging

from nova_pcicare import errors, text
from nova_pcicare.boundary import peers
from nova_pcicare.boundary.contract import LIBVIRT, MANAGER, Call, hook
from nova_pcicare.conf import devices as options
from nova_pcicare.devices import keeping
from nova_pcicare.devices.copies.source import Journey, Source
from nova_pcicare.devices.hooks import own_devices
from nova_pcicare.devices.nova_host import migration_address
from nova_pcicare.devices.nova_host.adapter import NovaHost
from nova_pcicare.devices.service import DeviceService

CONF = nova.conf.CONF
LOG = logging.getLogger(__name__)

USES = (f"{MANAGER}._power_on(context, instance)",)


@dataclasses.dataclass
class CopiedDriveHooks:
    manager: Any
    host: NovaHost
    service: DeviceService
    #: By server: the copy to make as soon as its guest has stopped.
    _due: dict[str, Callable[[], None]] = dataclasses.field(default_factory=dict)

    @hook(f"{LIBVIRT}.migrate_disk_and_power_off(context, instance, ...)")
    def _leave(self, call: Call) -> Any:
        """Nova moves a server's disks here, and leaves its devices' data behind."""
        context, server = call.context, call.instance
        if missing := own_devices.missing_kept(self.host, self.service, server):
            raise _rollback(keeping.refusal(f"{missing} is not in its slot"))
        staying = own_devices.in_both(server.migration_context)
        kept = own_devices.kept(self.host, self.service, server)
        if not (leaving := [row for row in kept if row.id not in staying]):
            return call()
        migration = own_devices.migration_of(context, server)
        if migration.dest_compute == migration.source_compute:
            raise _rollback(keeping.OTHER_DRIVES)
        if not all(map(self.service.copies, self.host.one_time_use_among(leaving))):
            raise _rollback(keeping.OTHER_HOST)
        try:
            source = self._source(migration, [row.address for row in leaving])
            if runs := own_devices.runs(self.host, server):
                source.rehearse()
        except (errors.PciCareError, OSError) as error:
            raise _not_copied(server, error) from error
        copy = functools.partial(self._copy, context, server, source, runs)
        self._due[server.uuid] = copy
        try:
            disks = call()
        finally:
            missed = self._due.pop(server.uuid, None)
        if missed:
            raise exception.ResizeError(reason="nova did not stop the guest for a copy")
        return disks

    @hook(f"{LIBVIRT}.power_off(instance, ...)")
    def _copy_once_stopped(self, call: Call) -> None:
        """Nova's own refusals have been made by now, and it has yet to move a disk."""
        call()
        if copy := self._due.pop(call.instance.uuid, None):
            copy()

    def _source(self, migration: Any, slots: list[str]) -> Source:
        journey = Journey(
            migration.instance_uuid,
            migration.id,
            migration.source_compute,
            migration.dest_compute,
            slots,
            migration_address.find(),
            options.copy_ports(CONF),
            functools.partial(peers.ask, migration.dest_compute),
        )
        return self.service.source_of(journey)

    def _copy(self, context: Any, server: Any, source: Source, ran: bool) -> None:
        slots = source.journey.slots
        try:
            # As before a start, which also breaks their seals.
            self.service.require_own_slots(server.uuid, slots)
            source.copy(functools.partial(_report, server))
        except (exception.InstanceNotFound, exception.UnexpectedTaskStateError):
            raise  # It was deleted or reset, and is no longer this move's to start.
        except Exception as error:
            refusal = _not_copied(server, error)
            _report(server, 0)
            if ran:
                self.manager._power_on(context, server)
            else:
                self.service.seal_own_slots(server.uuid, slots)
            raise refusal from error
        _report(server, 0)
        self.service.seal_own_slots(server.uuid, slots)


def _report(server: Any, fraction: float) -> None:
    """This also ends the copy of a server that has been deleted."""
    server.progress = int(fraction * 100)
    with contextlib.suppress(oslo_messaging.MessagingException):
        server.save(expected_task_state=task_states.RESIZE_MIGRATING)


def _not_copied(server: Any, error: Exception) -> Any:
    reason = text.one_line(error).rstrip(".")
    LOG.error(
        "Server %s stays here, because its drives cannot be copied. %s.",
        server.uuid,
        reason,
        exc_info=not isinstance(error, errors.PciCareError),
    )
    return _rollback(f"{reason}. {keeping.NOT_COPIED}")


def _rollback(reason: str) -> Any:
    return exception.InstanceFaultRollback(exception.ResizeError(reason=reason))
