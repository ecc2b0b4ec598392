"""The tables that commands print: their filter, and cells safe in each format."""

import argparse
from collections.abc import Iterable, Mapping
import enum
from typing import Any

from nova_pcicare import text

_QUOTING_FORMATS = ("json", "yaml")
_FORMULA_STARTS = ("=", "+", "-", "@")


def add_state_filter(
    parser: argparse.ArgumentParser, states: Iterable[enum.Enum]
) -> None:
    parser.add_argument(
        "--state",
        action="append",
        type=lambda typed: typed.strip().lower().replace("_", "-"),
        choices=[state.value for state in states],
        help="Only devices in this state; may be repeated.",
    )


def cell(value: Any, formatter: str) -> Any:
    if formatter in _QUOTING_FORMATS:
        return value
    if value is None:
        return ""
    if isinstance(value, list | tuple):
        value = ", ".join(map(str, value))
    if not isinstance(value, str):
        return value
    line = text.one_line(value)
    if formatter == "csv" and line.lstrip().startswith(_FORMULA_STARTS):
        return f"'{line}"
    # Cliff's shell format leaves these live inside its double quotes.
    if formatter == "shell":
        return "".join(f"\\{c}" if c in "\\$`" else c for c in line)
    return line


def table(
    columns: Iterable[str], rows: Iterable[Mapping[str, Any]], formatter: str
) -> tuple[list[str], list[list[Any]]]:
    names = list(columns)
    return names, [[cell(row[name], formatter) for name in names] for row in rows]


def one(row: Mapping[str, Any], formatter: str) -> tuple[list[str], list[Any]]:
    return list(row), [cell(value, formatter) for value in row.values()]
