---
features:
  - |
    ``device unhold``, ``device unretire`` and ``device drop-claim`` each do one of
    the things that ``device release`` does.
  - |
    ``device list`` shows and filters by project, model, firmware, size, wear and the
    reason for a hold. ``device hold``, ``release`` and ``relearn`` take several
    devices or those filters, and ask once.
  - |
    On a controller, servers and projects can be given by name, deleted ones too.
  - |
    Every command takes ``-f json``, and an unknown host's error suggests the nearest.
upgrade:
  - |
    ``device release`` refuses a device to which more than one of its meanings applies,
    such as one that is both held and retired. Use the command that the error names.
  - |
    On a terminal, a request now also asks before it ends a hold on request, or erases
    the data on a held or quarantined drive. Add ``--yes`` to a script that is run from
    a terminal.
  - |
    Flags can no longer be abbreviated, since ``resume --all`` passed for
    ``--all-hosts``. Write them in full.
  - |
    ``device list`` and ``host list`` exit with 1 if no host answered. They still print
    their rows. In every format but the table, ``device list`` has six more columns at
    the end of each row.
  - |
    ``device retire`` refuses the address of a slot from which another drive has left,
    and so does ``device release`` if that drive is held or quarantined. Give the serial
    number.
  - |
    The table of ``nova-pcicare-status`` leaves out the checks that do not apply to the
    host. Its JSON is unchanged.
fixes:
  - |
    A second hold no longer replaces the reason for the first, and every question shows
    that reason.
  - |
    ``device hold`` says when an erase had begun or has ended. It used to answer "on
    hold" for a half-erased drive, and "no such device" for a server whose drive was
    erased.
  - |
    ``device replace`` with a server acts on the slot that the server claims, and names
    itself as the way to accept a drive of another size.
  - |
    A serial number that drives on several hosts have no longer erases them all.
