nova_device_spec:
  - '{"address": "0000:81:00.0", "resource_class": "CUSTOM_NVME", "one_time_use": "true"}'

pcicare_host_conf:
  DEFAULT:
    compute_driver: pcicare.LibvirtDriver
  pcicare:
    # Remove this after the dry run.
    observe_only: true
  pci:
    report_in_placement: true
