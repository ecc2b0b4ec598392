"""Moves nova's claims to other slots of their host."""

from __future__ import annotations

import collections
from collections.abc import Collection, Mapping, Sequence
import contextlib
from typing import Any

from nova import objects
from nova.compute import vm_states

from nova_pcicare.boundary.contract import PCI_STATS, PCI_TRACKER
from nova_pcicare.devices.host import Relocation
from nova_pcicare.devices.nova_host import claim_notes, outage

USES = (
    f"{PCI_STATS}.pools",
    f"{PCI_TRACKER}.allocations",
    f"{PCI_TRACKER}.free_device(dev, instance)",
    f"{PCI_TRACKER}.save(context)",
)
_WITHOUT_DEVICES = (vm_states.BUILDING, vm_states.SHELVED_OFFLOADED, vm_states.DELETED)


def unmet_requests(context: Any, server: str, rows: Collection[Any]) -> list[str]:
    """Return the ID of a request of its flavor for each device that a server lacks."""
    with outage.of_nova("the look-up of its server"):
        found = objects.Instance.get_by_uuid(context, server, ["pci_requests"])
    # Nova frees the devices of these before it takes them off the host.
    if found.vm_state in _WITHOUT_DEVICES or not found.pci_requests:
        return []
    unmet = collections.Counter(
        {
            request.request_id: request.count
            for request in found.pci_requests.requests
            if request.source != objects.InstancePCIRequest.NEUTRON_PORT
        }
    )
    theirs = [row for row in rows if claim_notes.owner(row) == server]
    return list((unmet - collections.Counter(r.request_id for r in theirs)).elements())


def move_claims(
    context: Any,
    pci_tracker: Any,
    rows: Mapping[str, Any],
    moves: Sequence[Relocation],
    empty_slots: Collection[str],
) -> None:
    """Nova saves row by row, so all are freed first: no drive ever has two claims."""
    request_of = {move.new: rows[move.old].request_id for move in moves if move.old}
    for server in {move.claim.server_uuid for move in moves if not move.old}:
        lacking = [m.new for m in moves if not m.old and m.claim.server_uuid == server]
        request_of |= zip(lacking, unmet_requests(context, server, rows.values()))
    for row in (rows[move.old] for move in moves if move.old):
        if row.address in empty_slots:
            _save_as_free(context, row)
        pci_tracker.free_device(row, {"uuid": row.instance_uuid})
        # Before 31.2, nova would offer it until its next start.
        if row.address in empty_slots and row.is_available():
            _take_from_pool(pci_tracker.stats.pools, row)
            row.remove()
    with outage.of_conductor():
        pci_tracker.save(context)
    # A claim that is only in memory would look as if it had ended, after a crash.
    with contextlib.ExitStack() as undo, outage.of_conductor():
        for move in (move for move in moves if move.new in request_of):
            row, server = rows[move.new], move.claim.server_uuid
            _take_from_pool(pci_tracker.stats.pools, row)
            row.request_id = request_of[move.new]
            row.allocate({"uuid": server})
            pci_tracker.allocations[server].append(row)
            undo.callback(pci_tracker.free_device, row, {"uuid": server})
            claim_notes.write(row, move.claim)
        pci_tracker.save(context)
        undo.pop_all()


def _save_as_free(context: Any, row: Any) -> None:
    """Nova deletes an absent device's row as it is, and lists deleted rows too."""
    copy = row.obj_clone()
    copy.free()
    with outage.of_conductor(), copy.obj_alternate_context(context):
        copy.save()


def _take_from_pool(pools: list[Any], row: Any) -> None:
    """Nova 27's own method does not find a pool that is tied to a provider."""
    for pool in pools:
        pool["devices"] = [free for free in pool["devices"] if free is not row]
        pool["count"] = len(pool["devices"])
    pools[:] = [pool for pool in pools if pool["count"]]
