"""Reads the files that an auditor is given: keys, records and pages."""

from __future__ import annotations

import codecs
from collections.abc import Iterator
import io
import itertools
import json
import re
from typing import IO, Any

from nova_pcicare import errors
from nova_pcicare.devices.ledger import signing

#: Of one record and of a file of keys, and of a page.
LARGEST, LARGEST_PAGE = 4 << 20, 64 << 20
#: Each key, with its host or with None if the file does not say.
Keys = set[tuple["str | None", str]]

_PEM = rf"-----BEGIN PUBLIC KEY-----\s*({signing.PUBLIC_KEY_PATTERN})\s*-----END"
_GIVE_KEYS = "the output of 'nova-pcicare certificate keys -f json'"


class BadFile(errors.PciCareError):
    pass


def read_keys(file: IO[bytes]) -> Keys:
    data = file.read(LARGEST + 1)
    _require_small(len(data), "file of keys")
    try:
        listed = json.loads(data)
    except (ValueError, RecursionError):
        # Only PEM, or a damaged list would no longer tie its keys to their hosts.
        if keys := re.findall(_PEM, data.decode(errors="replace")):
            return {(None, key) for key in keys}
        raise BadFile(
            "The file of keys is not JSON, and has no Ed25519 public key in PEM. Give "
            f"one of those, or {_GIVE_KEYS}."
        ) from None
    if not (isinstance(listed, list) and listed and all(map(_names_a_key, listed))):
        raise BadFile(
            "The file of keys is not a list of hosts and their keys, and a record "
            f"cannot vouch for its own key. Give --key {_GIVE_KEYS}."
        )
    return {(row["host"], row["public_key"]) for row in listed}


def _names_a_key(row: Any) -> bool:
    names = ("host", "public_key")
    return isinstance(row, dict) and all(isinstance(row.get(n), str) for n in names)


def as_text(file: io.BufferedReader) -> tuple[IO[str], bool]:
    """Return a file in the encoding that JSON allows it, and whether it is a page."""
    start = file.peek(1024)
    encoding = json.detect_encoding(start)
    is_page = codecs.decode(start, encoding, "ignore").lstrip().startswith("<")
    return io.TextIOWrapper(file, encoding, errors="replace"), is_page


def read_page(file: IO[str]) -> str:
    source = file.read(LARGEST_PAGE + 1)
    _require_small(len(source), "page", LARGEST_PAGE)
    return source


def read_records(file: IO[str]) -> Iterator[Any]:
    """Read one JSON object, however it is laid out, or one on each line."""
    lines = filter(str.strip, iter(lambda: file.readline(LARGEST + 1), ""))
    first = next(lines, "")
    if first.strip() == "[":
        # As 'audit export -f json' lays a list out.
        inner = (
            line.rstrip().removesuffix(",") for line in lines if line.strip() != "]"
        )
        first, lines = "", filter(None, inner)
    elif not first.rstrip().endswith("}"):
        first += file.read(LARGEST)
    for number, line in enumerate(itertools.chain(filter(None, [first]), lines), 1):
        _require_small(len(line), "record")
        yield parse(line, f"Record {number} of the file")


def parse(text: str, what: str) -> Any:
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        raise BadFile(
            f"{what} cannot be read: {error}. Give the output of 'device certificate' "
            "with -f json or --html, of 'audit --html' or of 'audit export'."
        ) from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    # Or a reader could be shown one value while the other is checked.
    if len(found := dict(pairs)) != len(pairs):
        raise ValueError("a field is given twice")
    return found


def _require_small(size: int, what: str, most: int = LARGEST) -> None:
    if size > most:
        raise BadFile(f"A {what} may have at most {most >> 20} MiB.")
