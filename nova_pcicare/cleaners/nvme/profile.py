"""Describes a drive's model, in the form that the project's simulator loads.

It has nothing that tells one drive of a model from another.
"""

from __future__ import annotations

from typing import Any

from nova_pcicare.cleaners.nvme import methods
from nova_pcicare.cleaners.nvme.drive import Drive

_FIELDS = ("vid", "ver", "oacs", "oncs", "fna", "sanicap", "nn", "mdts", "cmic")


def read(drive: Drive) -> dict[str, Any]:
    controller = drive.controller()
    offered = {one.index: one for found in drive.namespaces() for one in found.offered}
    return {
        "model": controller.model,
        "firmware": controller.firmware,
        **{field: getattr(controller, field) for field in _FIELDS},
        "cntlid": controller.controller_id,
        "tnvmcap": controller.total_bytes,
        "unvmcap": controller.unallocated_bytes,
        # A format that cannot be used keeps its place, with blocks of one byte.
        "lba_formats": [
            [offered[index].block_bytes, offered[index].metadata_bytes]
            if index in offered
            else [1, 0]
            for index in range(max(offered, default=-1) + 1)
        ]
        or None,
        "is_ocp": methods.is_ocp(drive),
    }
