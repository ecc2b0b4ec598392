"""Operations that read a host's journal."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from nova_pcicare import errors
from nova_pcicare.devices.ledger.entries import Query
from nova_pcicare.devices.ledger.journal import Link
from nova_pcicare.devices.operations.host_ledger import HostLedger
from nova_pcicare.devices.rules import signing
from nova_pcicare.devices.rules.events import Entry

#: Claims wait while the ledger is read, and a controller holds every host's answer.
MOST_FOR_AN_AUDIT = 10_000
PAGE_ENTRIES, PAGE_BYTES = 250, 256 << 10


def spans(host: HostLedger, query: Mapping[str, Any]) -> dict[str, Any]:
    with host.ledger.reading() as tables:
        found = tables.journal.spans(Query(**query), MOST_FOR_AN_AUDIT)
        return {"entries": found, "pruned": tables.pruned}


def page(host: HostLedger, after: Sequence[Any] | None) -> dict[str, Any]:
    """Return the entries after that one, or the oldest if this ledger lacks it."""
    with host.ledger.reading() as tables:
        link = Link(*after) if after else None
        start = link.sequence if link and tables.journal.has(link) else 0
        rows = tables.journal.after(start, PAGE_ENTRIES)
        head, pruned = tables.journal.head(), tables.pruned
    sent, size = [], 0
    for row in rows:
        sent.append(row)
        if (size := size + len(row.text)) > PAGE_BYTES:
            break
    return {
        "entries": sent,
        "found": start > 0,
        "more": bool(sent) and sent[-1].link != head,
        "head": head,
        "pruned": pruned,
    }


def entry(host: HostLedger, entry_id: str) -> Entry | None:
    with host.ledger.reading() as tables:
        return tables.journal.with_id(entry_id)


def public_key(host: HostLedger) -> str:
    if key := host.ledger.key.load():
        return signing.public_key(key)
    raise errors.PciCareError(
        f"{host.ledger.key.trouble} Nova-compute makes the key with its first record, "
        "and only nova's user and root can read it."
    )
