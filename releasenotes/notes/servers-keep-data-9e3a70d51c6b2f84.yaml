---
features:
  - |
    A server keeps the data on its NVMe drives. A resize on its own host leaves it on its
    drives and needs no spare one, and a cold migration copies them over TLS. The
    flavor's extra spec or the server's property ``pcicare:data`` can be ``keep`` or
    ``discard``. The default is ``keep`` for storage controllers and ``discard`` for other
    devices.
  - |
    ``nova-pcicare host drain-check`` says what a migration would do with each server that
    has drives on a host.
upgrade:
  - |
    A shelve, a live migration, a move to another cell and a resize to a flavor with fewer
    drives are now refused for a server with a one-time-use storage controller. They used
    to erase its data. So is any move to another host, unless the controller is NVMe. To
    have the earlier behaviour, set ``pcicare:data=discard`` on its flavor and on the
    servers that exist, which keep their own copy of the flavor.
  - |
    Let the compute hosts reach each other on ``[pcicare] copy_ports``, and set
    ``[DEFAULT] allow_resize_to_same_host = true`` so that a resize needs no copy. Do not
    move a server from a host that has yet to be upgraded: that host leaves its data behind.
fixes:
  - |
    The drives of a migration come back by themselves if its source restarts, or its server
    is deleted, while the source is at work.
