"""Checks exported records against public keys. It needs no cloud and no ledger."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Iterator
import dataclasses
from typing import Any

from nova_pcicare.devices.audit.files import Keys
from nova_pcicare.devices.ledger import signing
from nova_pcicare.devices.ledger.entries import is_erase
from nova_pcicare.devices.rules.events import Entry

#: So many records are described one by one. All are checked and counted.
MOST_DESCRIBED = 1000
_DESCRIBED = ("id", "event", "time", "host", "address", "serial", "server_uuid")


@dataclasses.dataclass
class Verdict:
    signed: int = 0
    #: Unsigned, but a later signed record of their chain fixes their content.
    covered: int = 0
    erases: int = 0
    #: What the first records say, if they are as they were written.
    records: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    problems: list[str] = dataclasses.field(default_factory=list)
    #: Where each chain begins and ends, since a cut at either end breaks no link.
    extents: list[str] = dataclasses.field(default_factory=list)

    def take(self, record: Entry) -> None:
        erase = is_erase(record) and record.get("level") != "reset"
        self.erases += erase
        if len(self.records) < MOST_DESCRIBED:
            said = {name: record.get(name) for name in (*_DESCRIBED, "level")}
            self.records.append(said | {"erase": erase})


def verify(records: Iterable[Any], keys: Keys, excerpt: bool = False) -> Verdict:
    """An ``excerpt`` leaves records out on purpose."""
    verdict = Verdict()
    places: dict[str, list[tuple[int, str, str | None]]] = collections.defaultdict(list)
    hosts = {}
    unsigned: dict[str, tuple[str, str | None]] = {}
    vouched_for = []
    for number, record in enumerate(records, start=1):
        if _is_from_before(record):
            verdict.problems.append(
                f"Record {number} is unsigned: an earlier release wrote it."
            )
        elif flaw := signing.flaw(record):
            verdict.problems.append(f"Record {number} is not valid: {flaw}.")
        else:
            verdict.take(record)
            key, previous = record["public_key"], record["previous"]
            places[record["chain"]].append((record["sequence"], record["id"], previous))
            hosts[record["chain"]] = record["host"]
            if key is None:
                unsigned[record["id"]] = (_name(record), previous)
            elif keys.isdisjoint({(None, key), (record["host"], key)}):
                verdict.problems.append(
                    f"{_name(record)} is signed by {key}, which is not a key that you "
                    "gave for that host."
                )
            else:
                verdict.signed += 1
                vouched_for.append(previous)
    for entry_id in vouched_for:
        while entry_id in unsigned:
            _, entry_id = unsigned.pop(entry_id)
            verdict.covered += 1
    verdict.problems += [f"{name} is unsigned." for name, _ in unsigned.values()]
    for chain, links in () if excerpt else places.items():
        links = sorted(set(links), key=lambda link: link[:2])
        verdict.problems += _breaks(chain, links)
        extent = f"records {links[0][0]} to {links[-1][0]}"
        verdict.extents.append(f"Chain {chain} of {hosts[chain]}: {extent}.")
    return verdict


def _breaks(chain: str, links: list[tuple[int, str, str | None]]) -> Iterator[str]:
    ids = {entry_id for _, entry_id, _ in links}
    forked = False
    for (before, _, _), (sequence, _, previous) in zip(links, links[1:]):
        if sequence == before and not forked:
            forked = True
            yield f"Chain {chain} forks at record {sequence}."
        elif sequence > before + 1:
            yield f"Chain {chain} lacks records {before + 1} to {sequence - 1}."
        elif previous not in ids and sequence > links[0][0]:
            yield f"In chain {chain}, the record before {sequence} is another one."


def _is_from_before(record: Any) -> bool:
    old = isinstance(record, dict) and "finished_at" in record
    return old and not record.get("id") and not record.get("signature")


def _name(record: Entry) -> str:
    return f"Record {record['sequence']} of {record['host']}"
