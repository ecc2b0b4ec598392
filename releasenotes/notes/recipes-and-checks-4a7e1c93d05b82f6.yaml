---
features:
  - |
    ``deploy/`` has recipes for Kolla, OpenStack-Ansible, openstack-helm,
    RHOSO 18, and Debian or Ubuntu packages.
  - |
    ``nova-pcicare-status upgrade check`` has three more results:
    ``PCI aliases``, ``Like devices`` and ``Host access``.
fixes:
  - |
    The upgrade check passes on a controller whose configuration names the
    stock libvirt driver.
  - |
    Under uwsgi, controller hooks that cannot be installed fail the
    application, with the cause in its log. Requests no longer hang.
  - |
    The devstack plugin sets ``[pcicare] features``, puts its commands on the
    path, and keeps its notification driver when ``local.conf`` sets another.
    ``local.conf.example`` gives nova valid JSON.
