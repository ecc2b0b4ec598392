"""A host's journal: one signed chain of what happened to its drives' data."""

from __future__ import annotations

import dataclasses
import time
from typing import NamedTuple
import uuid

from nova_pcicare import text
from nova_pcicare.devices.ledger import certificate, entries, signing
from nova_pcicare.devices.ledger.host_key import HostKey
from nova_pcicare.devices.rules import events
from nova_pcicare.devices.rules.drive import Drive
from nova_pcicare.devices.rules.events import Entry, Event

SCHEMA = (
    entries.TABLE,
    # One index that answers every question: each transaction parses the schema.
    "CREATE INDEX journal_by_span ON journal "
    "(drive, erased_by, server, project, serial, erased_at, time)",
)
#: A claim, a release, and the start and end of an erase.
ENTRIES_PER_TENANCY = 4
#: No erase ends the span of such entries, so they are never pruned.
_OF_NO_DRIVE: Entry = {"drive_id": "", "address": ""}
_OF_NO_DRIVE |= dict.fromkeys(("serial", "server_uuid", "project_id"))


class Link(NamedTuple):
    """A place in a chain."""

    chain: str
    sequence: int
    id: str


class Row(NamedTuple):
    link: Link
    text: str


@dataclasses.dataclass
class Journal(entries.Entries):
    """In a ledger, an entry's position is its sequence number."""

    host: str
    key: HostKey | None

    def append(self, facts: Entry, new_chain: str | None = None) -> Entry:
        head = self.head()
        place = {
            "chain": head.chain if head else new_chain or uuid.uuid4().hex,
            "sequence": head.sequence + 1 if head else 1,
            "previous": head.id if head else None,
        }
        now = {"time": certificate.timestamp(time.time()), "host": self.host}
        entry = signing.sign(now | facts | place, self.key.load() if self.key else None)
        self.add(entry)
        return entry

    def enter(
        self,
        before: Drive | None,
        after: Drive,
        note: str | None,
        proof: Entry | None = None,
        found: bool = False,
    ) -> list[Entry]:
        """Every change of a drive comes through here, so none misses the journal."""
        counters = after.seal.counters if after.seal.proven else None
        said = {
            "note": text.one_line(note) if note else None,
            "contents": after.contents.kind,
            "writes": counters.commands if counters else None,
        }
        # A replacement is noticed together with the rest, but is our own doing.
        unseen = found and not (before and before.orders.replacing)
        tenant, written = after.contents.tenant, []
        for facts in events.between(before, after, proof):
            if facts["event"] == Event.CLAIMED:
                facts["found"] = unseen
                facts["moved"] = bool(tenant and tenant.after_migration)
            written.append(self.append(facts | said))
        return written

    def note_gap(self, reason: str) -> None:
        """Record that drives may have had tenants since the last entry, unrecorded."""
        head = self.head()
        since = self.at(head.sequence)["time"] if head else None
        facts = {"event": Event.GAP.value, "reason": reason, "since": since}
        self.append(_OF_NO_DRIVE | facts)

    def gaps(self, chain: str) -> list[Entry]:
        rows = self.connection.execute(
            "SELECT position FROM journal WHERE drive = ?",
            (entries.drive_key(chain, _OF_NO_DRIVE["drive_id"]),),
        )
        found = self.each_at([position for (position,) in rows])
        return [entries.brief(entry, position) for position, entry in found]

    def time_after(self, sequence: int) -> str | None:
        rows = self.connection.execute(
            "SELECT time FROM journal WHERE position > ? ORDER BY position LIMIT 1",
            (sequence,),
        )
        return next((when for (when,) in rows), None)

    def head(self) -> Link | None:
        return self._link("ORDER BY position DESC LIMIT 1")

    def has(self, link: Link) -> bool:
        return self._link("WHERE position = ?", link.sequence) == link

    def after(self, sequence: int, limit: int) -> list[Row]:
        rows = self.connection.execute(
            "SELECT chain, sequence, id, entry FROM journal "
            "WHERE position > ? ORDER BY position LIMIT ?",
            (sequence, limit),
        )
        return [Row(Link(*row[:3]), row[3]) for row in rows]

    def erased_with(self, erase: Entry) -> list[str]:
        """List the servers whose data this erase removed."""
        rows = self.connection.execute(
            "SELECT DISTINCT server FROM journal WHERE (drive, erased_by) = "
            "(SELECT drive, erased_by FROM journal WHERE position = ?) "
            "AND event IN (?, ?) AND server IS NOT NULL",
            (erase["sequence"], Event.CLAIMED.value, Event.RELEASED.value),
        )
        return [server for (server,) in rows]

    def prune(self, up_to: int) -> bool:
        """Drop the spans that ended at or before this entry. Say if there were any."""
        cursor = self.connection.execute(
            "DELETE FROM journal WHERE position <= :last "
            "AND erased_by BETWEEN 1 AND :last",
            {"last": up_to},
        )
        return cursor.rowcount > 0

    def _link(self, clause: str, *values: int) -> Link | None:
        query = f"SELECT chain, sequence, id FROM journal {clause}"
        rows = self.connection.execute(query, values)
        return next((Link(*row) for row in rows), None)
