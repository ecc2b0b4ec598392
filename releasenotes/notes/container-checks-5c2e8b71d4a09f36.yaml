---
fixes:
  - |
    ``nova-pcicare-status upgrade check`` names three more things that a
    container may lack: a capability of the privileged daemon, access to a
    drive's device nodes, and the host name under which the ledger was kept.
  - |
    The upgrade check fails, and no longer only warns, if ``[pcicare]
    metrics_file`` cannot be written, since nova-compute then does not start.
  - |
    A disk that the privileged daemon may not open is reported as the host fault
    ``permission``, and no longer as missing from ``/dev``.
  - |
    A privileged daemon that is slow to start is a host fault. It no longer
    counts as a failed clean, which could quarantine a sound device.
