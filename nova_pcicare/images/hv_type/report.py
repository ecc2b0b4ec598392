"""What a run did and skipped, and the exit status that follows from it."""

from __future__ import annotations

import collections
import enum
import re
import sys

import tqdm

from nova_pcicare import errors


class Exit(enum.IntEnum):
    """As ``nova-manage db online_data_migrations`` uses them."""

    DONE = 0
    MORE_TO_DO = 1
    SKIPPED = 2
    INVALID_INPUT = 127
    UNEXPECTED = 255


class InvalidInput(errors.PciCareError):
    pass


def shown(text: str | None) -> str:
    """Quote a tenant's text, unless no terminal or spreadsheet could act on it."""
    return text or "" if re.fullmatch(r"(\w[\w .-]*)?", text or "") else ascii(text)


class Report:
    """Keeps counts only, so that memory does not grow with the cloud."""

    def __init__(self) -> None:
        self.changed: collections.Counter[str] = collections.Counter()
        self.skipped = 0

    def skip(self, what: str, why: str) -> None:
        self.skipped += 1
        tqdm.tqdm.write(f"Skipped {what}: {why}", file=sys.stderr)

    def progress(self, label: str, total: int | None = None) -> tqdm.tqdm:
        # disable=None draws the bar only on a terminal.
        return tqdm.tqdm(desc=label, total=total, unit=" rows", disable=None)
