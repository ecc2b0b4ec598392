"""Hooks on the libvirt driver: a guest starts only on its own drives."""

from collections.abc import Iterable
import dataclasses
from typing import Any

from nova import exception, objects, utils
from oslo_log import log as logging

from nova_pcicare import errors, text
from nova_pcicare.boundary.contract import LIBVIRT, PCI_TRACKER, Original, hook
from nova_pcicare.devices.hooks.allocated_devices import from_flavor
from nova_pcicare.devices.host import Refused
from nova_pcicare.devices.nova_host import claim_notes, libvirt_view
from nova_pcicare.devices.nova_host.adapter import NovaHost
from nova_pcicare.devices.rules.facts import Domain
from nova_pcicare.devices.service import Claims, DeviceService

LOG = logging.getLogger(__name__)

USES = (f"{PCI_TRACKER}.node_id",)


@dataclasses.dataclass
class GuestHooks:
    host: NovaHost
    service: DeviceService

    @hook(f"{LIBVIRT}._create_guest")
    def _create(
        self,
        original: Original,
        context: Any,
        xml: str,
        instance: Any,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        addresses = libvirt_view.addresses_in(xml)
        with self.host.libvirt.defining(
            Domain(instance.name, instance.uuid), addresses
        ):
            self._require_own_drives(instance.uuid, addresses, instance)
            return original(context, xml, instance, *args, **kwargs)

    @hook(f"{LIBVIRT}.spawn")
    def _spawn(
        self, original: Original, context: Any, instance: Any, *args: Any, **kwargs: Any
    ) -> None:
        original(context, instance, *args, **kwargs)
        self.service.guest_started(instance.uuid)

    @hook(f"{LIBVIRT}.resume")
    def _resume(
        self, original: Original, context: Any, instance: Any, *args: Any, **kwargs: Any
    ) -> None:
        # Before the guest's memory is restored, so that it can stay suspended.
        try:
            self._require_own_drives(instance.uuid, _rows_of(instance), instance)
        except exception.InternalError as error:
            raise exception.InstanceFaultRollback(inner_exception=error) from error
        original(context, instance, *args, **kwargs)

    @hook(f"{LIBVIRT}._attach_pci_devices")
    def _attach(self, original: Original, guest: Any, pci_devs: Any) -> None:
        # A resume plugs devices in again without a new definition.
        self._require_own_drives(guest.uuid, [row.address for row in pci_devs])
        original(guest, pci_devs)

    @hook(f"{LIBVIRT}._soft_reboot")
    def _soft_reboot(self, original: Original, instance: Any) -> bool:
        # It starts the domain again unchecked. On False, nova reboots it hard.
        claims = self._claims(_rows_of(instance), instance)
        try:
            changed = self.service.drives_may_have_changed(instance.uuid, claims)
        except errors.PciCareError:
            return False
        return not changed and bool(original(instance))

    @hook(f"{LIBVIRT}._undefine_domain")
    def _undefine(
        self, original: Original, instance: Any, *args: Any, **kwargs: Any
    ) -> None:
        # Nova does not free the devices of every guest that it destroys.
        try:
            original(instance, *args, **kwargs)
        finally:
            self.service.guest_undefined(instance.uuid)

    @hook(f"{LIBVIRT}._guest_add_pci_devices")
    def _hide_other_hosts_devices(
        self, original: Original, guest: Any, instance: Any
    ) -> Any:
        """Nova loads a server's devices from all hosts, a former one included.

        It would give the guest whatever has the same address here.
        """
        pci_tracker = self.host.pci_tracker
        node_id = pci_tracker.node_id if pci_tracker else instance.compute_id
        listed = instance.pci_devices.objects if instance.pci_devices else []
        foreign = any(row.compute_node_id != node_id for row in listed)
        if not (foreign and node_id and self.service.enforcing):
            return original(guest, instance)
        requests = instance.pci_requests.requests
        ports = {each.request_id for each in requests if not from_flavor(each)}
        kept = [
            r for r in listed if r.compute_node_id == node_id or r.request_id in ports
        ]
        rows = objects.PciDeviceList(objects=kept)
        with utils.temporary_mutation(instance, pci_devices=rows):
            return original(guest, instance)

    def _require_own_drives(
        self, server_uuid: str, addresses: Iterable[str], instance: Any = None
    ) -> None:
        try:
            self.service.require_own_drives(
                server_uuid, self._claims(addresses, instance)
            )
        except Refused as error:
            reason = text.one_line(error)
            LOG.error("Refused to start the guest of %s: %s.", server_uuid, reason)
            raise exception.InternalError(f"nova-pcicare: {reason}.") from error

    def _claims(self, addresses: Iterable[str], instance: Any) -> Claims:
        wanted = sorted(addresses) if self.service.enforcing else []
        rows = self.host.pci_devices()
        # Guests that nova resumes at start-up come before the PCI tracker.
        if wanted and instance and self.host.pci_tracker is None:
            rows = _rows_of(instance)
        return {at: claim_notes.current(rows[at]) for at in wanted if at in rows}


def _rows_of(instance: Any) -> dict[str, Any]:
    """Return a server's flavor devices on its own host, by address."""
    rows = instance.get_pci_devices(source=objects.InstancePCIRequest.FLAVOR_ALIAS)
    return {
        r.address: r for r in rows if instance.compute_id in (None, r.compute_node_id)
    }
