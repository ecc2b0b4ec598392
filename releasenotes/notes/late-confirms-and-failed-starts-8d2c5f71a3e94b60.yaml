---
fixes:
  - |
    On a busy disk pool, a resize that began just after a confirm could lose its old
    flavor, and could then not be reverted.
  - |
    Nova-compute 34 now exits when its start fails, as on a bad setting. The process used
    to linger, and its supervisor took it for running.
  - |
    A hold is no longer lost if the ledger is restored from a backup that is older than
    the drive, while that drive is out of its slot.
