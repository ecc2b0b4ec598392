---
features:
  - |
    With ``compute_driver = pcicare.LibvirtDriver``, a one-time-use PCI device is
    cleaned and unreserved however its server lets go of it, is never erased under
    a guest, and reaches no guest until it is clean. NVMe drives are erased and
    read back without a script. See ``docs/reference/devices.md``.
upgrade:
  - |
    The first start erases every one-time-use device that is idle and free, unless
    it carries a file system, LVM or Ceph signature. Stop any other clean-up agent
    first, and see ``docs/start/install.md`` for a dry run.
