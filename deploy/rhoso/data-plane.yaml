apiVersion: v1
kind: ConfigMap
metadata:
  name: nova-pcicare
data:
  # Only names that match *nova*.conf reach nova-compute.
  50-nova-pcicare.conf: |
    [DEFAULT]
    compute_driver = pcicare.LibvirtDriver

    [pcicare]
    # Remove this after the dry run.
    observe_only = true

    [filter_scheduler]
    pci_in_placement = true

    [pci]
    report_in_placement = true
    device_spec = {"address": "0000:81:00.0", "resource_class": "CUSTOM_NVME", "one_time_use": "true"}
    # Remove device_type for a drive without SR-IOV.
    alias = {"name": "nvme", "resource_class": "CUSTOM_NVME", "device_type": "type-PF"}
---
apiVersion: dataplane.openstack.org/v1beta1
kind: OpenStackDataPlaneService
metadata:
  name: nova-pcicare
spec:
  edpmServiceType: nova
  playbook: osp.edpm.nova
  caCerts: combined-ca-bundle
  containerImageFields: [NovaComputeImage]
  # Those of the nova service that the node set has now, and ours.
  dataSources:
    - secretRef: {name: nova-cell1-compute-config}
    - secretRef: {name: nova-migration-ssh-key}
    - configMapRef: {name: nova-extra-config, optional: true}
    - configMapRef: {name: nova-pcicare}
