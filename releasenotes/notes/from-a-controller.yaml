---
features:
  - |
    On a controller, every ``device`` command, ``pause`` and ``resume`` reach one host,
    several or all. A server's UUID names its drives. ``host list`` and ``capacity`` are
    new. ``[pcicare] remote_commands = false`` switches this off for a service.
  - |
    ``device retire`` accounts for a drive that left, or withdraws a working one.
    ``device give-back`` keeps a drive for the project that deleted its server by mistake.
    ``[pcicare] refuse_moves`` has the API refuse moves that leave a drive's data behind.
  - |
    There are new metrics and alerts for long waits and cleans, pauses, departed drives
    and absent metrics, and a Grafana dashboard.
upgrade:
  - |
    The ledger has format 3. The migration keeps the older file beside it. Drives that
    had already left with data are listed, and alert, until they are retired.
  - |
    On a terminal, a request that would erase several drives or cut a delay short now asks
    first, unless it has ``--yes``. ``device list`` has one more column, ``present``.
fixes:
  - |
    ``openstack pcicare device list`` shows ``cleaning`` for a drive that is being erased,
    and ``unprotected`` for one that no plugin looks after, which it could show as ``clean``.
