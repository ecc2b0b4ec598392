"""Hooks on the libvirt driver: a guest starts only on its own drives."""

from collections.abc import Iterable, Iterator
import contextlib
import dataclasses
from typing import Any

from nova import exception, objects, utils
from oslo_log import log as logging

from nova_pcicare import errors, text
from nova_pcicare.boundary import releases
from nova_pcicare.boundary.contract import LIBVIRT, PCI_TRACKER, Call, hook
from nova_pcicare.devices.hooks.allocated_devices import from_flavor
from nova_pcicare.devices.host import Refused
from nova_pcicare.devices.nova_host import claim_notes, libvirt_view
from nova_pcicare.devices.nova_host.adapter import NovaHost
from nova_pcicare.devices.rules.facts import Domain
from nova_pcicare.devices.service import Claims, DeviceService

LOG = logging.getLogger(__name__)

USES = ("nova.objects.instance:Instance._context", f"{PCI_TRACKER}.node_id")


@dataclasses.dataclass
class GuestHooks:
    host: NovaHost
    service: DeviceService

    @hook(f"{LIBVIRT}._create_guest(context, xml, instance, ...)")
    def _create(self, call: Call) -> Any:
        addresses = libvirt_view.addresses_in(call.xml)
        with self.host.libvirt.defining(
            Domain(call.instance.name, call.instance.uuid), addresses
        ):
            self._require_own_drives(call.instance.uuid, addresses, call.instance)
            return call()

    @hook(f"{LIBVIRT}.spawn(context, instance, ...)")
    def _spawn(self, call: Call) -> None:
        call()
        self.service.guest_started(call.instance.uuid)

    @hook(
        f"{LIBVIRT}.power_off(instance, ...)", f"{LIBVIRT}.suspend(context, instance)"
    )
    def _stop(self, call: Call) -> None:
        # Under nova's lock on the server, so that no start can come between.
        call()
        claims = self._claims(self.service.slots_of(call.instance.uuid), call.instance)
        if claims:
            self.service.guest_stopped(call.instance.uuid, claims)

    @hook(f"{LIBVIRT}.resume(context, instance, ...)")
    def _resume(self, call: Call) -> None:
        # Before the guest's memory is restored, so that it can stay suspended.
        try:
            self._follow_drives(call.instance)
            self._require_own_drives(
                call.instance.uuid, _rows_of(call.instance), call.instance
            )
        except exception.InternalError as error:
            raise exception.InstanceFaultRollback(inner_exception=error) from error
        call()

    @hook(f"{LIBVIRT}._attach_pci_devices(guest, pci_devs)")
    def _attach(self, call: Call) -> None:
        # A resume plugs devices in again without a new definition.
        self._require_own_drives(
            call.guest.uuid, [row.address for row in call.pci_devs]
        )
        call()

    @hook(f"{LIBVIRT}._soft_reboot(instance)")
    def _soft_reboot(self, call: Call) -> Any:
        # It starts the domain again unchecked. On False, nova reboots it hard.
        claims = self._claims(_rows_of(call.instance), call.instance)
        try:
            changed = self.service.drives_may_have_changed(call.instance.uuid, claims)
        except errors.PciCareError:
            return False
        # It is shut off for a moment, in which no drive may be borrowed.
        domain = Domain(call.instance.name, call.instance.uuid)
        with self.host.libvirt.defining(domain, set(claims)):
            return not changed and bool(call())

    @hook(f"{LIBVIRT}._undefine_domain(instance, ...)")
    def _undefine(self, call: Call) -> None:
        # Nova does not free the devices of every guest that it destroys.
        try:
            call()
        finally:
            self.service.guest_undefined(call.instance.uuid)

    @hook(f"{LIBVIRT}._guest_add_pci_devices(guest, instance)")
    def _name_its_devices(self, call: Call) -> Any:
        """Nova loads a server's devices from all hosts, a former one included.

        It would give the guest whatever has the same address here.
        """
        self._follow_drives(call.instance)
        pci_tracker = self.host.pci_tracker
        listed = call.instance.pci_devices.objects if call.instance.pci_devices else []
        node_id = pci_tracker.node_id if pci_tracker else None
        if listed and not pci_tracker:
            node_id = releases.compute_node_id(call.instance)
        foreign = any(row.compute_node_id != node_id for row in listed)
        if not (foreign and node_id and self.service.enforcing):
            return call()
        requests = call.instance.pci_requests.requests
        ports = {each.request_id for each in requests if not from_flavor(each)}
        kept = [
            r for r in listed if r.compute_node_id == node_id or r.request_id in ports
        ]
        rows = objects.PciDeviceList(objects=kept)
        with utils.temporary_mutation(call.instance, pci_devices=rows):
            return call()

    def _require_own_drives(
        self, server_uuid: str, addresses: Iterable[str], instance: Any = None
    ) -> None:
        with _refusing_to_start(server_uuid):
            claims = self._claims(addresses, instance)
            self.service.require_own_drives(server_uuid, claims)

    def _follow_drives(self, instance: Any) -> None:
        """Give the server its devices as they are now, before nova names them."""
        requests = instance.pci_requests.requests if instance.pci_requests else ()
        if not (self.service.enforcing and any(map(from_flavor, requests))):
            return
        listed = _rows_of(instance)
        with _refusing_to_start(instance.uuid):
            self.service.follow_drives(instance.uuid, self._claims(listed, instance))
        claimed = {
            address
            for address, row in self.host.pci_devices().items()
            if claim_notes.owner(row) == instance.uuid
        }
        known = {row.address for row in instance.pci_devices or ()}
        if claimed - known and not instance.migration_context:
            instance.pci_devices = objects.PciDeviceList.get_by_instance_uuid(
                instance._context, instance.uuid
            )

    def _claims(self, addresses: Iterable[str], instance: Any) -> Claims:
        wanted = sorted(addresses) if self.service.enforcing else []
        rows = self.host.pci_devices()
        # Guests that nova resumes at start-up come before the PCI tracker.
        if wanted and instance and self.host.pci_tracker is None:
            rows = _rows_of(instance)
        return {at: claim_notes.current(rows[at]) for at in wanted if at in rows}


@contextlib.contextmanager
def _refusing_to_start(server_uuid: str) -> Iterator[None]:
    try:
        yield
    except Refused as error:
        reason = text.one_line(error)
        LOG.error("Refused to start the guest of %s: %s.", server_uuid, reason)
        raise exception.InternalError(f"nova-pcicare: {reason}.") from error


def _rows_of(instance: Any) -> dict[str, Any]:
    """Return a server's flavor devices on its own host, by address."""
    requests = instance.pci_requests.requests if instance.pci_requests else ()
    asked = {request.request_id for request in requests if from_flavor(request)}
    listed = instance.pci_devices if asked else None
    rows = [row for row in listed or () if row.request_id in asked]
    node_id = releases.compute_node_id(instance) if rows else None
    return {r.address: r for r in rows if node_id in (None, r.compute_node_id)}
