---
features:
  - |
    The ledger records what is on each drive. ``device show`` has the new fields
    ``contents``, ``contents_detail`` and ``sealed``, and the journal has the new
    events ``erase_begun``, ``erase_stopped``, ``distrusted`` and ``confirmed``.
    Notifications of cleans now wait in the ledger, as the others do.
  - |
    An NVMe drive's SMART write counters are kept as a seal, which shows whether it
    was written while its host was off or it was out of its slot. A cleaner can
    provide them for other devices, with ``write_counters``.
upgrade:
  - |
    The ledger has format 7, and is migrated at its first write.
  - |
    After a reboot of its host, a clean drive without a seal is read through and
    erased again. A drive gets its seal at its next clean.
  - |
    ``[pcicare] erase_delay`` changes only the causes that it names. To have no delay
    after an evacuation, write ``evacuate:0``. A release has the new causes
    ``replace`` and ``unknown``, which get the longest delay.
  - |
    ``device retire`` refuses a drive that is held on request. A ``pause`` for a host
    that does not answer, and would not read it, is refused. It used to hold that
    host's devices.
  - |
    A storage controller other than NVMe that is on ``vfio-pci`` while it is idle is
    held when it is new and after each reboot, because its disks cannot be inspected.
    Leave it on its own driver.
fixes:
  - |
    A drive that is polled just as it is bound to the ``nvme`` driver is no longer taken
    for another drive, with the serial number ``(efault)``.
  - |
    A drive's seal is read before its first guest starts, so what was written to it on
    the host reaches no tenant.
  - |
    A reinstalled host with a restored ledger no longer erases an evacuated server's
    only copy, and a drive that was borrowed while its host was off no longer goes to
    the next tenant. A server's drive that was written elsewhere needs ``device
    confirm``.
  - |
    A drive that was in use when the plugin was installed is identified when its
    guest next stops or starts, and by its PCIe serial number until then, so that a
    swap is refused.
  - |
    A hold or a pause for a host that is down keeps its reason, and outlasts a change
    of address. A hold by server covers that server's departed drives.
  - |
    From a controller, no request erases a drive that another host holds on request or
    gives to a server.
  - |
    A pulled drive of unknown contents is listed as departed, and a worn drive that was
    erased is not.
  - |
    A give-back no longer fails a build, and a server gets all the drives of one
    deleted server.
  - |
    A failure to write a metric, a trait or a notification no longer holds up a drive.
