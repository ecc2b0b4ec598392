nova_user_pip_packages:
  - "nova-pcicare @ git+https://git.example.org/nova-pcicare@main"

nova_pci_alias:
  # Remove device_type for a drive without SR-IOV.
  - '{"name": "nvme", "resource_class": "CUSTOM_NVME", "device_type": "type-PF"}'

nova_scheduler_default_filters:
  - ComputeFilter
  - AggregateNumInstancesFilter
  - AggregateIoOpsFilter
  - ComputeCapabilitiesFilter
  - CompatImagePropertiesFilter
  - ServerGroupAntiAffinityFilter
  - ServerGroupAffinityFilter
  - NUMATopologyFilter
  - PciPassthroughFilter

# Each "?" entry becomes one line of a repeated option.
pcicare_conf:
  oslo_messaging_notifications:
    driver:
      # Write messagingv2 for noop if anything reads nova's notifications.
      ? noop
      ? pcicare
  filter_scheduler:
    pci_in_placement: true
    available_filters:
      ? nova.scheduler.filters.all_filters
      ? nova_pcicare.scheduler.filters.CompatImagePropertiesFilter

nova_nova_conf_overrides: "{{ pcicare_conf | combine(pcicare_host_conf | default({}), recursive=True) }}"
