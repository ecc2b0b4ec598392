---
features:
  - |
    ``[pcicare] features`` lists the parts that are on, all by default. A part
    that is off installs no hook.
upgrade:
  - |
    At start-up, each part checks the signatures of the nova functions that it
    hooks or calls, and not only their names.
  - |
    The package's internal modules have moved, so reinstall an editable
    installation. The options, commands, entry-point names and cleaner interface
    are unchanged.
