"""Every operation on a host's ledger, by the name that a request gives.

Each takes the ``HostLedger`` and then keywords, and returns what JSON can hold. A
command runs it on its own host, or has nova-compute run it on another. Names,
arguments and fields may be added, but other releases rely on those that are here.
"""

from collections.abc import Callable
from typing import Any

from nova_pcicare import errors
from nova_pcicare.devices.operations import (
    capacity,
    changes,
    journal,
    other_ledgers,
    past_erases,
    reads,
)

OPERATIONS: dict[str, Callable[..., Any]] = {
    "capacity": capacity.count,
    "certificate": reads.certificates,
    "change": changes.change,
    "entries": journal.entries,
    "entry": journal.entry,
    "erasing": reads.erasing,
    "held_up_by_pause": changes.held_up_by_pause,
    "history": reads.history,
    "journal": journal.page,
    "list": reads.list_devices,
    "listing": journal.listing,
    "locate": reads.locate,
    "past_erases": past_erases.of_servers,
    "pause": changes.pause,
    "plan": changes.plan,
    "present": journal.present,
    "progress": reads.progress,
    "public_key": journal.public_key,
    "rehearse_clean": changes.rehearse_clean,
    "show": reads.show,
    "spans": journal.spans,
    "wanted": other_ledgers.wanted,
}
#: These need nova, so only nova-compute has them.
_OF_MOVES = ("copy_begin", "copy_end", "residents", "spares")


def refusing(error: errors.PciCareError) -> dict[str, Callable[..., Any]]:
    """Return the table of a service that looks after no device."""

    def refuse(**arguments: Any) -> None:
        raise error.with_traceback(None)

    return dict.fromkeys((*OPERATIONS, *_OF_MOVES), refuse)
