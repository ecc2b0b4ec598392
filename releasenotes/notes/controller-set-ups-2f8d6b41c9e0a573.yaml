---
fixes:
  - |
    Commands on a controller honour ``connection_parameters``, ``servicegroup_driver =
    mc``, variables such as ``$my_ip``, and a ``{`` in a mapped password.
  - |
    Run on a cell's conductor, ``host list`` shows services on another broker as
    ``not-asked``, and no longer as ``no-hooks``.
  - |
    The RabbitMQ queue of a host that no longer runs the plugin is deleted, and the host
    shows as ``older-release``. So is a project's ``CUSTOM_PCICARE_KEPT_FOR_`` trait, once
    no drive has it.
