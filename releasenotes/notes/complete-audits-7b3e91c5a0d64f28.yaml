---
features:
  - |
    ``audit --html`` prints an evidence pack for a project or a server: a summary
    and the signed records, which ``certificate verify`` checks offline.
  - |
    The drives of a host whose service was deleted stay in ``device list`` until
    ``device retire`` accounts for them, singly or with ``--all --host HOST``.
  - |
    ``device list``, ``device show`` and ``capacity`` take ``--archive``, and then
    need no nova.conf.
  - |
    ``certificate verify`` says what it verified, and takes a certificate's HTML
    page. It, ``audit collect`` and ``audit export`` take ``-f json``.
upgrade:
  - |
    ``audit`` now exits with 4 whenever something could hide a row, and names it.
    So do questions about a server that ran before the plugin was installed, and
    about a project after a ledger was lost; give ``--since`` for the time after.
    A host that runs an earlier release counts as not heard.
  - |
    The first ``audit collect`` upgrades the archive to format 2, which earlier
    releases cannot read. Copy the file first if you may downgrade.
  - |
    ``certificate verify --key`` takes only the JSON list of keys, or PEM with its
    markers. Save any other list again with ``certificate keys -f json``. The
    command exits with 3 for a single record that is not of an erase or a reset.
security:
  - |
    ``audit`` could exit with 0 while data was still on a drive: after a dead host
    was removed, after a lost ledger, after a time without the plugin, with a slow
    clock, after an erase by changed firmware, or from an edited archive. Repeat
    the audits that you rely on.
  - |
    A list of keys that was saved with a byte order mark accepted any host's key
    for any host.
fixes:
  - |
    A certificate that is not its drive's last word says so, on its page too.
  - |
    A restored ledger no longer makes ``audit`` report a reuse that never was.
