---
features:
  - |
    The ledger follows drives from one PCI address to another. A start, resume or
    reboot is refused until the server's own drive is in its slot. Put the drive
    back, or run the new ``nova-pcicare device replace``. Where serial numbers are
    equal or unreadable, the new ``device confirm`` states which drive is there.
    See ``docs/reference/custody.md``.
  - |
    Holds and pauses survive a lost or restored ledger and a renamed host. For this,
    providers get the traits ``CUSTOM_PCICARE_MANAGED``,
    ``CUSTOM_PCICARE_HELD_AS_PRECAUTION``, ``CUSTOM_PCICARE_PAUSED`` and
    ``CUSTOM_PCICARE_NO_LEDGER``, and nova's PCI device rows get a note,
    ``pcicare_claim``.
  - |
    Under ``[pcicare] observe_only``, ``device list`` says whether each idle drive
    would be held, or by which method and level it would be erased.
  - |
    Add the metrics ``nova_pcicare_host_fault_devices`` and
    ``nova_pcicare_wrong_drive_slots``, with an example alert for each.
  - |
    Cleaners may implement ``read_serial``, ``find_data`` and ``plan``, report a
    ``fingerprint``, and raise ``HostFault``. Existing cleaners need no change.
upgrade:
  - |
    The ledger is migrated to format 2 at its first write, and older releases cannot
    read it afterwards. Commands that write are refused while the older nova-compute
    still runs. See ``docs/operate/upgrading.md``.
  - |
    Storage devices now need the privileged daemon and ``blkid``, even with the
    ``command`` cleaner. An NVMe drive on ``vfio-pci`` is briefly bound to the
    ``nvme`` driver to identify it, so keep LVM and md from activating such drives.
  - |
    An unknown drive is now held unless it is blank, and a blank one is read in full
    first. Set ``[pcicare] hold_unknown_drives`` to ``signature`` to hold only drives
    on which ``blkid`` finds a signature, or to ``never``.
  - |
    An unknown option in ``[pcicare]`` or
    ``[pcicare_privsep]``, or a misspelt section name, now stops the service.
    ``nova-pcicare-status upgrade check`` finds them beforehand.
security:
  - |
    After drives changed addresses, a server could be given the wrong drive, and a
    drive whose data was still wanted could be erased. Both are now refused.
fixes:
  - |
    A fault of the host, such as a privileged daemon that does not start, makes
    drives wait and no longer quarantines them.
  - |
    A clean drive that vanishes is reserved in placement within seconds.
  - |
    An evacuated drive keeps its ``erase_delay`` when its server moves back. A build
    whose guest never ran has no delay. A device claimed by a migration that died
    names that migration and the command that frees it.
  - |
    No erase begins after ``nova-pcicare pause`` has returned. It waits up to 30 s
    for running erases to stop.
  - |
    No cleaner runs on a disk that another program has open exclusively.
  - |
    An ``HW_NVME_*`` trait that placement refuses is left out, and no longer fails
    the host's resource update.
  - |
    ``"physical_network": null`` is accepted in ``[pci] device_spec``, devices behind
    Intel VMD are ignored, and nova heals the allocations of a server's other PCI
    devices again.
