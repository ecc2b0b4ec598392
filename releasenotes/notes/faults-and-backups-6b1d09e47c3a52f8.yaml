---
fixes:
  - |
    A backup of the ledger in ``state_dir`` is no longer taken for the ledger of a
    renamed host.
  - |
    When a fault of the host, such as a privileged daemon that does not start, keeps
    a guest from starting, its device shows that ``host_fault`` and the alert names it.
  - |
    ``nova-pcicare pause`` no longer prints "Erasing is paused" while an erase goes
    on, and also waits for a cleaner that has outlived nova-compute.
