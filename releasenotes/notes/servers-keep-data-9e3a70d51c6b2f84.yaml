---
features:
  - |
    A server that is resized on its own host stays on its NVMe drives and other storage
    controllers, with its data, and needs no spare drive. The flavor's extra spec or the
    server's property ``pcicare:data`` can be ``keep`` or ``discard``. The default is
    ``keep`` for storage controllers and ``discard`` for other devices.
upgrade:
  - |
    A shelve, a migration, and a resize to another host or to a flavor with fewer drives
    are now refused for a server with a one-time-use storage controller. They used to
    erase its data. Set ``[DEFAULT] allow_resize_to_same_host = true`` so that such a
    server can be resized. To have the earlier behaviour, set ``pcicare:data=discard`` on
    its flavor and on the servers that exist, which keep their own copy of the flavor.
