---
features:
  - |
    An NVMe drive's baseline now also covers the firmware in every slot, features,
    attachments, reservations, write protection, Opal ownership, lockdown and boot
    partitions. A clean puts back what it can, and quarantines the drive for the
    rest. An erase by changed firmware is certified at level ``unknown``.
  - |
    ``[pcicare] nvme_lockdown`` prohibits firmware and security commands after each
    clean, on drives that support Lockdown.
  - |
    ``nova-pcicare device relearn`` now also works on a quarantined device.
upgrade:
  - |
    Existing drives gain the new facts at their next clean, on trust and without a
    quarantine. Their certificates say so until ``device relearn`` is run.
  - |
    After you update a drive's firmware, run ``device relearn``, or list the
    revision in ``[pcicare] nvme_allowed_firmware``. Otherwise the drive is
    quarantined at its next clean.
