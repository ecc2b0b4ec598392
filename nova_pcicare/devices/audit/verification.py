"""Checks exported records against public keys. It needs no cloud and no ledger."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Iterator
import contextlib
import dataclasses
import json
import re
from typing import IO, Any

from nova_pcicare import errors
from nova_pcicare.devices.ledger import signing
from nova_pcicare.devices.rules.events import Entry

#: Of one record, and of a file of keys.
LARGEST = 4 << 20


class BadFile(errors.PciCareError):
    pass


def read_keys(file: IO[bytes]) -> set[tuple[str | None, str]]:
    """Return each key with its host, or with None if the file does not say."""
    text = _limited(file.read(LARGEST + 1), "file of keys").decode(errors="replace")
    with contextlib.suppress(ValueError, TypeError, KeyError, RecursionError):
        listed = {(row["host"], row["public_key"]) for row in json.loads(text)}
        if listed := {(host, key) for host, key in listed if key}:
            return listed
    if '"signature"' in text:
        raise BadFile(
            "That is a record, which cannot vouch for its own key. Give --key the "
            "output of 'nova-pcicare certificate keys -f json'."
        )
    if keys := re.findall(signing.PUBLIC_KEY_PATTERN, text):
        return {(None, key) for key in keys}
    raise BadFile(
        "The file of keys has no Ed25519 public key. Give one in PEM, or the output "
        "of 'nova-pcicare certificate keys -f json'."
    )


def read_records(file: IO[bytes]) -> Iterator[Any]:
    """Read one JSON object, however it is laid out, or one on each line."""
    lines = iter(lambda: _limited(file.readline(LARGEST + 1), "record"), b"")
    for index, line in enumerate(filter(bytes.strip, lines)):
        if index == 0 and not line.rstrip().endswith(b"}"):
            line = _limited(line + file.read(LARGEST), "record")
        try:
            yield json.loads(line, object_pairs_hook=_without_repeats)
        except (ValueError, RecursionError) as error:
            raise BadFile(
                f"Record {index + 1} of the file cannot be read: {error}. Give the "
                "output of 'device certificate -f json' or of 'audit export'."
            ) from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    # Or a reader could be shown one value while the other is checked.
    if len(found := dict(pairs)) != len(pairs):
        raise ValueError("a field is given twice")
    return found


def _limited(data: bytes, what: str) -> bytes:
    if len(data) > LARGEST:
        raise BadFile(f"A {what} may have at most {LARGEST >> 20} MiB.")
    return data


@dataclasses.dataclass
class Verdict:
    signed: int = 0
    #: Unsigned, but a later signed record of their chain fixes their content.
    covered: int = 0
    problems: list[str] = dataclasses.field(default_factory=list)
    #: Where each chain begins and ends, since a cut at either end breaks no link.
    extents: list[str] = dataclasses.field(default_factory=list)


def verify(records: Iterable[Any], keys: set[tuple[str | None, str]]) -> Verdict:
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
    for chain, links in places.items():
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
