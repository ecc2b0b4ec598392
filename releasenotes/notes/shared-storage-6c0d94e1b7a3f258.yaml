---
features:
  - |
    With ``compute_driver = pcicare.LibvirtDriver``, a host that shares a DISK_GB
    provider counts its servers' disks there and reports none of its own.
    ``nova-pcicare pool create`` makes such a pool. See ``docs/operate/shared-storage.md``.
upgrade:
  - |
    A host that already shares such a provider joins it at its first start. Switch
    the controller hooks on first, or set ``[pcicare] shared_disk_provider = none``.
