---
features:
  - |
    ``CompatImagePropertiesFilter`` lets an image or server with
    ``hypervisor_type=QEMU`` be scheduled to a host that advertises only ``kvm``.
    Enable it in place of ``ImagePropertiesFilter``.
  - |
    ``nova-pcicare hv-type list`` shows the servers and images that carry a
    hypervisor type, and how many hosts would take each. ``nova-pcicare hv-type
    fix`` removes or rewrites the property across cells, and can undo that.
