"""The file of old values: a header line, then one line of JSON for each change."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
import dataclasses
import json
import os
from pathlib import Path
from typing import Any

from nova_pcicare.images.hv_type import properties
from nova_pcicare.images.hv_type.properties import Change, Rule
from nova_pcicare.images.hv_type.report import InvalidInput, Report

FORMAT = "nova-pcicare hv-type undo 1"
MAX_LINE = 64 * 1024
PLACES = {
    "server": {*properties.METADATA_KEYS, properties.REQUEST_SPEC},
    "image": set(properties.IMAGE_PROPERTIES),
}


def _header(rule: Rule) -> dict[str, object]:
    return {"format": FORMAT, "from": rule.old, "to": rule.new}


def _read_header(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            header = json.loads(file.readline(MAX_LINE))
    except OSError as error:
        raise InvalidInput(f"Cannot read {path}: {error.strerror}.") from None
    except ValueError:
        header = None
    if not isinstance(header, dict) or header.get("format") != FORMAT:
        raise InvalidInput(
            f"{path} is not a file that `hv-type fix --apply` wrote. Name another."
        )
    return header


class Writer:
    """Adds to the file of an earlier run of the same rule, so one undo covers both."""

    def __init__(self, path: Path, rule: Rule) -> None:
        self.path = path
        if not path.exists() or (path.is_file() and not path.stat().st_size):
            try:
                self._append(json.dumps(_header(rule)))
                _sync_directory(path.parent)
            except OSError as error:
                raise InvalidInput(
                    f"Cannot write {path}: {error.strerror}. Use another --backup."
                ) from None
        elif _read_header(path) != _header(rule):
            raise InvalidInput(
                f"{path} records a fix with another --from or --to. Name another file."
            )

    def record(self, changes: Sequence[Change]) -> None:
        # Each line opens with its break, so one that a crash tore spoils no other.
        self._append("".join(f"\n{json.dumps(dataclasses.asdict(c))}" for c in changes))

    def _append(self, text: str) -> None:
        with self.path.open("a") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())


def _sync_directory(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class Reader:
    def __init__(self, path: Path) -> None:
        self._path = path
        _read_header(path)

    def changes(self, report: Report) -> Iterator[Change]:
        with self._path.open("rb") as file:
            file.readline()
            for number, line in enumerate(file, start=2):
                if change := _parse(line):
                    yield change
                elif line.strip():
                    report.skip(f"line {number} of {self._path}", "it cannot be parsed")


def _parse(line: bytes) -> Change | None:
    try:
        change = Change(**json.loads(line))
        texts = [change.id, change.cell, change.image]
        texts += [*change.old.values(), *change.new.values()]
        known = {*change.old, *change.new} <= PLACES[change.kind]
    except (ValueError, TypeError, KeyError, AttributeError):
        return None
    return change if known and all(isinstance(text, str) for text in texts) else None
