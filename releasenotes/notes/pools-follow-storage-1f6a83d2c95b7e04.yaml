---
features:
  - |
    Add ``nova-pcicare pool list``, ``pool remove-host`` and ``pool delete``, and
    pool metrics in a file beside ``[pcicare] metrics_file``.
  - |
    A measured pool follows the size of its storage, and reserves room for the image
    cache if ``reserve_disk_resource_for_image_cache`` is set. A host that has lost
    its mount takes no server, and one on the pool's storage that has not joined is
    reported.
upgrade:
  - |
    A pool that ``pool create`` has ever measured now follows its storage. If you gave
    it a size afterwards, run ``pool create --size`` again before you upgrade its
    hosts. A repeat of ``pool create`` without ``--size`` now keeps a given size;
    ``--size auto`` measures again.
  - |
    A member whose ``pcicare-storage-id`` is missing or has changed takes no server.
    If the storage was replaced on purpose, run ``pool create --new-storage``.
fixes:
  - |
    Overlapping writes to a pool no longer put a server into ERROR or oversell it.
  - |
    The scheduler selects the same hosts as with local disks. Forced evacuations and
    live migrations work, as does evacuating a host that died while joining. A resize
    on RBD counts the disk once.
  - |
    ``nova-manage placement heal_allocations`` and ``audit`` are right about pools.
  - |
    On Ceph, an erasure-coded data pool is measured in place of its metadata pool.
  - |
    ``[pcicare] observe_only`` keeps a pooled host from setting traits and from
    writing to its storage.
