---
fixes:
  - |
    A stable update of nova that adds an optional argument no longer stops a service,
    and ``pcicare.IronicDriver`` now starts on nova 29.0.0 to 29.2.0 and 30.0.0.
  - |
    After a real mismatch with nova, a service stops only if running on would be unsafe.
    A part that is not in use switches itself off with a warning, and ``nova-manage db
    sync`` always runs. On nova 27 and 28, ``pcicare.IronicDriver`` warns and acts as the
    stock driver.
  - |
    The plugin installs beside the libraries of RHEL 9 and RDO's Antelope.
  - |
    Nothing asks for SIGHUP any more, because it wedges nova-compute 34 on oslo.service
    4.5.1 to 4.8.0. Restart the service instead.
  - |
    The devstack plugin loads the controller hooks whichever parts are on.
upgrade:
  - |
    If you copied the Kolla recipe, rename ``nova/HOST/nova.conf`` to
    ``nova/HOST/nova-compute.conf``, so that it reaches no other service of that host.
