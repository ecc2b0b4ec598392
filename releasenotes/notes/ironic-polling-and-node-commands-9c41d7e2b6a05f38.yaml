---
features:
  - |
    ``nova-pcicare node list`` and ``node show`` say why each bare-metal node is
    reserved.
  - |
    The Ironic driver polls only for nodes that have changed, and does so every
    ``[pcicare] ironic_idle_watch_interval`` seconds, 2 by default, while none
    has changed for 30 seconds.
upgrade:
  - |
    The Ironic driver calls ``GET /v1/nodes/detail`` and ``GET /v1/shards``. If
    Ironic's policy ``baremetal:shards:get`` refuses nova's user, the driver logs a
    warning, and notices a deleted node only at nova's periodic task.
  - |
    ``[pcicare] observe_only`` now applies to the Ironic driver, and to the
    conductor's wait for a bare-metal node. Both then behave as nova does, and log
    what they would do.
  - |
    ``nova-pcicare hv-type fix`` exits with 127 when removing the property would let
    servers onto hosts of another hypervisor, bare metal included. Use ``--to kvm``,
    or ``--force`` to remove it as before.
fixes:
  - |
    A bare-metal node is offered only with the resource class, traits and
    capabilities that Ironic now gives it. An allocation of its old resource class
    no longer keeps nova-compute from starting.
  - |
    Bare-metal nodes that were taken, or left the shard or conductor group, while
    nova-compute was down are reserved before it takes a build.
