---
features:
  - |
    The host no longer activates the LVM, md, bcache or btrfs on a one-time-use drive,
    or publishes its labels. Nova-compute writes
    ``/etc/udev/rules.d/10-nova-pcicare.rules``, keeps NVMe drives on ``vfio-pci``
    between uses, and deactivates a tenant's idle volumes. No guest starts while the
    host holds its drive. See ``docs/reference/tenant-data.md``.
  - |
    The ``reset`` cleaner gives a GPU a bus reset if the whole card is idle on
    ``vfio-pci`` or on no driver. The certificate says which reset ran.
  - |
    The baseline of an OCP drive holds its power cap, end-of-life mode and error
    injection. An existing baseline gains them on trust at the next clean.
upgrade:
  - |
    Mount the host's ``/etc/udev/rules.d`` in nova-compute's container, writable, and
    rebuild the host's initramfs after the first start.
  - |
    The privileged daemon also needs ``CAP_SETUID`` and ``CAP_SETGID``. Container
    engines grant both by default. If you set ``[pcicare_privsep] capabilities``, add
    them there.
  - |
    Your own cleaners and steps now always find an NVMe drive on the ``nvme`` driver,
    even one that you keep on ``vfio-pci``. Remove any rebinding from them. On other
    storage controllers they find ``/dev/disk/by-path`` links, but no ``by-id`` links.
security:
  - |
    ``blkid`` parses a tenant's bytes as the user 65534, with no capabilities. It ran as
    root with all of them.
fixes:
  - |
    Healthy hardware is no longer quarantined for a pending firmware activation, a
    status that allows a retry, its temperature, an MSI-X BAR under Secure Boot, or an
    option ROM that is asleep or slow. Run ``nova-pcicare device release`` on devices
    that were.
  - |
    A drive whose IOMMU group a guest has open waits, and no attempt is counted.
