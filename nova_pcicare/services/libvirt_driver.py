"""``compute_driver = pcicare.LibvirtDriver``"""

from typing import Any

from nova import exception
import nova.conf
from nova.virt.libvirt import driver

from nova_pcicare import conf
from nova_pcicare.boundary import contract
from nova_pcicare.compute import nova_contract
from nova_pcicare.devices.hooks.assembly import DeviceCare
from nova_pcicare.pools.hooks.compute import SharedDisk

conf.register(nova.conf.CONF)


class LibvirtDriver(driver.LibvirtDriver):  # type: ignore[misc]
    device_care: DeviceCare
    shared_disk: SharedDisk

    def init_host(self, host: str) -> None:
        contract.require(nova_contract.NOVA_NAMES)
        contract.require_attributes(self, nova_contract.DRIVER_ATTRIBUTES)
        super().init_host(host)
        self.device_care = DeviceCare(self)
        self.shared_disk = SharedDisk(self)

    def cleanup_host(self, host: str) -> None:
        if hasattr(self, "device_care"):
            self.device_care.stop()
        super().cleanup_host(host)

    def update_provider_tree(
        self, provider_tree: Any, nodename: str, allocations: Any = None
    ) -> None:
        update = super().update_provider_tree
        self.shared_disk.report(
            update, provider_tree, nodename, allocations=allocations
        )

    def spawn(self, context: Any, instance: Any, *args: Any, **kwargs: Any) -> None:
        super().spawn(context, instance, *args, **kwargs)
        self.device_care.guest_ran(instance.uuid)

    def resume(self, context: Any, instance: Any, *args: Any, **kwargs: Any) -> None:
        # Before the guest's memory is restored, so that it can stay suspended.
        backstop = self.device_care.backstop
        try:
            backstop.check(instance.uuid, backstop.flavor_addresses(instance))
        except exception.InternalError as error:
            raise exception.InstanceFaultRollback(inner_exception=error) from error
        super().resume(context, instance, *args, **kwargs)

    def _soft_reboot(self, instance: Any) -> bool:
        # It starts the domain again unchecked. On False, nova reboots it hard.
        if self.device_care.backstop.sees_a_change(instance):
            return False
        return bool(super()._soft_reboot(instance))

    def _undefine_domain(self, instance: Any, *args: Any, **kwargs: Any) -> None:
        try:
            super()._undefine_domain(instance, *args, **kwargs)
        finally:
            self.device_care.guest_went(instance.uuid)

    def _guest_add_pci_devices(self, guest: Any, instance: Any) -> None:
        with self.device_care.backstop.without_other_hosts_devices(instance):
            super()._guest_add_pci_devices(guest, instance)

    def _create_guest(
        self, context: Any, xml: str, instance: Any, *args: Any, **kwargs: Any
    ) -> Any:
        with self.device_care.backstop.defining(instance, xml):
            return super()._create_guest(context, xml, instance, *args, **kwargs)

    def _attach_pci_devices(self, guest: Any, pci_devs: Any) -> None:
        # A resume plugs devices in again without a new definition.
        addresses = [pci_device.address for pci_device in pci_devs]
        self.device_care.backstop.check(guest.uuid, addresses)
        super()._attach_pci_devices(guest, pci_devs)
