images:
  tags:
    nova_api: &image registry.example.org/nova:pcicare
    nova_archive_deleted_rows: *image
    nova_cell_setup: *image
    nova_compute: *image
    nova_compute_ironic: *image
    nova_conductor: *image
    nova_db_sync: *image
    nova_novncproxy: *image
    nova_scheduler: *image
    nova_serialproxy: *image
    nova_spiceproxy: *image

conf:
  nova:
    oslo_messaging_notifications:
      driver:
        type: multistring
        values: [messagingv2, pcicare]
    filter_scheduler:
      pci_in_placement: true
      available_filters:
        type: multistring
        values:
          - nova.scheduler.filters.all_filters
          - nova_pcicare.scheduler.filters.CompatImagePropertiesFilter
      enabled_filters: ComputeFilter,ComputeCapabilitiesFilter,CompatImagePropertiesFilter,ServerGroupAntiAffinityFilter,ServerGroupAffinityFilter,PciPassthroughFilter
    pci:
      alias:
        type: multistring
        values:
          # Remove device_type for a drive without SR-IOV.
          - '{"name": "nvme", "resource_class": "CUSTOM_NVME", "device_type": "type-PF"}'
  overrides:
    nova_compute:
      hosts:
        - name: compute1
          conf:
            nova:
              DEFAULT:
                compute_driver: pcicare.LibvirtDriver
              pcicare:
                # Remove this after the dry run.
                observe_only: true
              pci:
                report_in_placement: true
                device_spec:
                  type: multistring
                  values:
                    - '{"address": "0000:81:00.0", "resource_class": "CUSTOM_NVME", "one_time_use": "true"}'

# Remove pcicare-dev if conf.enable_iscsi is true: the chart then mounts /dev itself.
pod:
  mounts:
    nova_compute:
      nova_compute:
        volumeMounts:
          - name: pcicare-dev
            mountPath: /dev
            mountPropagation: HostToContainer
          - name: pcicare-udev-rules
            mountPath: /etc/udev/rules.d
        volumes:
          - name: pcicare-dev
            hostPath:
              path: /dev
          - name: pcicare-udev-rules
            hostPath:
              path: /etc/udev/rules.d
              type: DirectoryOrCreate
