"""Says whether a server that moves to this host would arrive without its disk.

Nova copies no RBD image. A host on other storage makes the root disk anew from its
image: at once after a cold move or an evacuation, and at the next hard reboot after a
live migration. A host on Ceph likewise ignores a disk that was copied as a file.
"""

from __future__ import annotations

from typing import Any

from nova_pcicare import errors
from nova_pcicare.pools import lookup, pool_traits
from nova_pcicare.pools.backing import Backing
from nova_pcicare.pools.ceph import Ceph
from nova_pcicare.pools.placement import Placement


def refusal(
    placement: Placement, storage: Backing, server: Any, copies_files: bool
) -> str | None:
    """Only a host of a pool says which storage it has, so any other may be ours."""
    try:
        if not placement.traits_in_use(pool_traits.POOL):
            return None
        source = lookup.provider(placement, server.node)
        traits = placement.traits(source.uuid) if source else set()
        theirs = pool_traits.pool_in(traits) and pool_traits.storage_in(traits)
        on_rbd = pool_traits.RBD in traits or (
            copies_files and isinstance(storage, Ceph)
        )
        if not (theirs and on_rbd) or theirs == storage.identity():
            return None
    except errors.PciCareError as error:
        return f"It cannot be told whether the server's disk can follow it: {error}"
    return (
        "The server's disk is on other storage than this host's, and nova copies no "
        "disk to or from Ceph. Move it to a host of its own pool"
    )
