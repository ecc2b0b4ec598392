---
features:
  - |
    ``compute_driver = pcicare.IronicDriver`` reserves a bare-metal node in
    placement from the moment a build claims it, and releases it only when Ironic
    has just said that it is free. A build whose node is taken, locked, cleaning or
    in maintenance moves to its next alternate, or to a node that the scheduler
    finds afresh. With the controller hooks, a new build waits up to
    ``[pcicare] ironic_node_wait`` seconds for a node. Placement follows Ironic every
    ``[pcicare] ironic_watch_interval`` seconds, 1 by default. Nova already
    reserves nodes in use at its periodic task (LP 1974070); the driver closes the
    gaps between those tasks. Sites without automated cleaning can set
    ``[pcicare] ironic_reserve_policy = unavailable``.
