---
features:
  - |
    With ``[oslo_messaging_notifications] driver = pcicare``, nova stores no
    per-request state in a request spec, and ignores what old rows hold. Nova
    already does this for ``retry``. The hooks add forced hosts and the rebuild
    hint, which can leave a server without allocations after its next migration.
