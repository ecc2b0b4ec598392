---
prelude: >
    Version 1.0.0 changes one default: a server now keeps the data on its NVMe drives
    through a resize or a cold migration, and what cannot keep it is refused. Read the
    upgrade notes before you install it over 0.1.0 or 0.2.0.
features:
  - |
    The package ``nova-pcicare-tempest``, in ``tempest-plugin/``, has tempest tests with
    which to accept a cloud on its own drives.
