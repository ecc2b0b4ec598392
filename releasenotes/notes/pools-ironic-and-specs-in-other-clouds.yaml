---
features:
  - |
    ``pool create`` works on a controller, where it has one of the pool's hosts measure
    the storage. ``--max-disk`` limits the size of one server's disks.
  - |
    The status check tries the permissions of the account in ``[ironic]``.
upgrade:
  - |
    ``pool create`` on a controller adds no host while a scheduler or conductor lacks
    the controller hooks. Switch them on first.
  - |
    A host refuses a server whose disk nova would not copy to or from Ceph. Such a move
    gave the server a new root disk. Shelve the server to move it to other storage.
  - |
    A pool on Ceph grows only while ``ceph status`` shows no degradation, so nova's
    Ceph user must be able to run it, as it can with ``mon 'profile rbd'``.
fixes:
  - |
    A pool that has shrunk below its allocations takes no new disk, and lets every
    existing one move. Pools on the same OSDs are reported.
  - |
    A host notices a new pool in its next periodic task.
  - |
    Bare-metal nodes are offered when Ironic hides their locks from nova's account.
  - |
    A resize that failed or was reverted no longer steers the server's later moves.
