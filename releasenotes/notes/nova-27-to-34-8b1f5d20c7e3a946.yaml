---
features:
  - |
    Nova 27 to 31 and Python 3.9 are supported. On a nova without one-time use,
    the plugin gives the ``one_time_use`` tag its meaning. On placement before
    14, the controller hooks let a server with such a device move.
    ``pcicare.IronicDriver`` needs nova 29 or later.
upgrade:
  - |
    A service beside a nova older than 27 or newer than 34 stops at start-up.
    ``[pcicare] allow_newer_nova`` lets it try a newer one.
  - |
    The ``Placement release`` check no longer fails on placement before 14.
