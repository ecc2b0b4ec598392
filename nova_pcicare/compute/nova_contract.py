"""The private nova names that the libvirt driver's hooks rely on."""

_TRACKER = "nova.compute.resource_tracker:ResourceTracker"
_PCI_TRACKER = "nova.pci.manager:PciDevTracker"
_CLIENT = "nova.scheduler.client.report:SchedulerReportClient"
_MANAGER = "nova.compute.manager:ComputeManager"
_DRIVER = "nova.virt.libvirt.driver:LibvirtDriver"

NOVA_NAMES = (
    "nova.compute.resource_tracker:COMPUTE_RESOURCE_SEMAPHORE",
    f"{_TRACKER}._merge_provider_configs",
    f"{_TRACKER}._setup_pci_tracker",
    f"{_TRACKER}._update",
    f"{_TRACKER}._update_to_placement",
    f"{_TRACKER}.abort_instance_claim",
    f"{_TRACKER}.claim_pci_devices",
    f"{_TRACKER}.instance_claim",
    f"{_TRACKER}.live_migration_claim",
    f"{_TRACKER}.rebuild_claim",
    f"{_TRACKER}.resize_claim",
    f"{_PCI_TRACKER}._claim_instance",
    f"{_PCI_TRACKER}._free_device",
    f"{_PCI_TRACKER}.free_device",
    "nova.pci.stats:PciDeviceStats._filter_pools",
    "nova.pci.stats:PciDeviceStats.support_requests",
    "nova.compute.pci_placement_translator:PciResourceProvider.update_allocations",
    "nova.compute.pci_placement_translator:get_resource_class",
    "nova.compute.pci_placement_translator:get_traits",
    f"{_CLIENT}.invalidate_resource_provider",
    f"{_CLIENT}.set_inventory_for_provider",
    f"{_CLIENT}.set_traits_for_provider",
    f"{_MANAGER}._cleanup_running_deleted_instances",
    f"{_MANAGER}._deleted_old_enough",
    f"{_DRIVER}._attach_pci_devices",
    f"{_DRIVER}._create_guest",
    f"{_DRIVER}._get_mediated_device_information",
    f"{_DRIVER}._get_pci_passthrough_devices",
    f"{_DRIVER}._guest_add_pci_devices",
    f"{_DRIVER}._soft_reboot",
    f"{_DRIVER}._undefine_domain",
)

#: Attributes that exist only on live objects, as paths from the driver.
DRIVER_ATTRIBUTES = (
    "_host",
    "virtapi._compute.rt.compute_nodes",
    "virtapi._compute.rt.pci_tracker",
    "virtapi._compute.rt.provider_tree",
    "virtapi._compute.rt.reportclient._provider_tree",
    "virtapi._compute.rt.tracked_instances",
)
