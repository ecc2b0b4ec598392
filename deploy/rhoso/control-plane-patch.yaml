spec:
  nova:
    template:
      apiServiceTemplate:
        customServiceConfig: &controller |
          [oslo_messaging_notifications]
          # This adds to the operator's driver, which is in another file.
          driver = pcicare

          [filter_scheduler]
          pci_in_placement = true
          available_filters = nova.scheduler.filters.all_filters
          available_filters = nova_pcicare.scheduler.filters.CompatImagePropertiesFilter
          enabled_filters = AggregateInstanceExtraSpecsFilter,ComputeFilter,ComputeCapabilitiesFilter,CompatImagePropertiesFilter,ServerGroupAntiAffinityFilter,ServerGroupAffinityFilter,SameHostFilter,DifferentHostFilter,PciPassthroughFilter,NUMATopologyFilter

          [pci]
          # Remove device_type for a drive without SR-IOV.
          alias = {"name": "nvme", "resource_class": "CUSTOM_NVME", "device_type": "type-PF"}
      schedulerServiceTemplate:
        customServiceConfig: *controller
      cellTemplates:
        cell0:
          conductorServiceTemplate:
            customServiceConfig: *controller
        cell1:
          conductorServiceTemplate:
            customServiceConfig: *controller
