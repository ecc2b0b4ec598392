"""The last check before a guest gets a device."""

from collections.abc import Iterable, Iterator
import contextlib
from typing import Any

from nova import exception, objects, utils
from oslo_log import log as logging

from nova_pcicare import errors, text
from nova_pcicare.compute import claim_notes, libvirt_view, pinning
from nova_pcicare.compute.nova_host import NovaHost
from nova_pcicare.devices.gate import Refused
from nova_pcicare.devices.host import Domain
from nova_pcicare.devices.register import Register
from nova_pcicare.devices.starting import StartCheck

LOG = logging.getLogger(__name__)


class Backstop:
    def __init__(self, host: NovaHost, register: Register) -> None:
        self._host = host
        self._register = register
        self._enforcing = not register.policy.observe_only

    def without_other_hosts_devices(
        self, instance: Any
    ) -> contextlib.AbstractContextManager[object]:
        """Hide rows that a former host has yet to free.

        Nova loads a server's devices from all hosts, and would give the guest
        whatever has the same address here.
        """
        pci_tracker = self._host.tracker.pci_tracker
        node_id = pci_tracker.node_id if pci_tracker else instance.compute_id
        listed = instance.pci_devices.objects if instance.pci_devices else []
        foreign = [found for found in listed if found.compute_node_id != node_id]
        if not (foreign and node_id and self._enforcing):
            return contextlib.nullcontext()
        ports = {
            request.request_id
            for request in instance.pci_requests.requests
            if not pinning.from_flavor(request)
        }
        kept = objects.PciDeviceList(
            objects=[
                found
                for found in listed
                if found.compute_node_id == node_id or found.request_id in ports
            ]
        )
        hiding: contextlib.AbstractContextManager[object] = utils.temporary_mutation(
            instance, pci_devices=kept
        )
        return hiding

    @contextlib.contextmanager
    def defining(self, instance: Any, xml: str) -> Iterator[None]:
        addresses = libvirt_view.addresses_in(xml)
        domain = Domain(instance.name, instance.uuid)
        with self._host.libvirt.defining(domain, addresses):
            self.check(instance.uuid, addresses, instance)
            yield

    def check(
        self, server_uuid: str, addresses: Iterable[str], instance: Any = None
    ) -> None:
        """Raise unless each of these slots has the drive that the server was given."""
        try:
            self._start_check(server_uuid, addresses, instance).require()
        except Refused as error:
            reason = text.one_line(error)
            LOG.error("Refused to start the guest of %s: %s.", server_uuid, reason)
            raise exception.InternalError(f"nova-pcicare: {reason}.") from error

    def sees_a_change(self, instance: Any) -> bool:
        """Say if a running guest's slots may have other drives in them by now."""
        addresses = self.flavor_addresses(instance)
        try:
            return self._start_check(instance.uuid, addresses, instance).sees_a_change()
        except errors.PciCareError:
            return True

    def _start_check(
        self, server_uuid: str, addresses: Iterable[str], instance: Any
    ) -> StartCheck:
        wanted = sorted(addresses) if self._enforcing else []
        rows = self._host.pci_devices()
        # Guests that nova resumes at start-up come before the PCI tracker.
        if wanted and instance and self._host.tracker.pci_tracker is None:
            rows = {row.address: row for row in self._rows_here(instance)}
        claims = {at: claim_notes.current(rows[at]) for at in wanted if at in rows}
        return StartCheck(self._register, server_uuid, claims)

    def flavor_addresses(self, instance: Any) -> list[str]:
        return [row.address for row in self._rows_here(instance)]

    def _rows_here(self, instance: Any) -> list[Any]:
        rows = instance.get_pci_devices(source=objects.InstancePCIRequest.FLAVOR_ALIAS)
        return [
            row for row in rows if instance.compute_id in (None, row.compute_node_id)
        ]
