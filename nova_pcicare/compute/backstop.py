"""The last check before a guest gets a device."""

from collections.abc import Iterable, Iterator
import contextlib
from typing import Any

from nova import exception, objects, utils
from oslo_log import log as logging

from nova_pcicare.compute import libvirt_view, pinning
from nova_pcicare.compute.nova_host import NovaHost
from nova_pcicare.devices.gate import Gate, Refused
from nova_pcicare.devices.host import Domain
from nova_pcicare.devices.ledger import LedgerError

LOG = logging.getLogger(__name__)


class Backstop:
    def __init__(self, host: NovaHost, gate: Gate) -> None:
        self._host = host
        self._gate = gate
        self._enforcing = not gate.register.policy.observe_only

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
            self.check(instance.uuid, addresses)
            yield

    def check(self, server_uuid: str, addresses: Iterable[str]) -> None:
        # Guests that nova resumes at start-up come before the PCI tracker and any
        # erase. They get what nova's database gives them, and are then adopted.
        known = self._host.pci_devices()
        pci_devices = [known[address] for address in addresses if address in known]
        devices = self._host.one_time_use_among(pci_devices)
        try:
            try:
                self._gate.confirm(devices, server_uuid)
            except LedgerError:
                # No claim succeeds without a ledger, so nova's are all older.
                for device in devices:
                    if known[device.address].instance_uuid != server_uuid:
                        raise Refused(
                            f"device {device.address} is not this server's"
                        ) from None
        except Refused as error:
            LOG.error("Refused to define the guest of %s: %s.", server_uuid, error)
            raise exception.InternalError(
                f"nova-pcicare refused to define the guest: {error}. "
                "Migrate or delete the server."
            ) from error
