"""What every command shares: declared arguments, and cells safe in each format."""

import argparse
from collections.abc import Callable, Iterable, Mapping
import json
import re
from typing import Any

from cliff import command

from nova_pcicare import errors, text

_QUOTING_FORMATS = ("json", "yaml")
_FORMULA_STARTS = ("=", "+", "-", "@")
_UNITS = {"seconds": 1, "secs": 1, "minutes": 60, "mins": 60, "hours": 3600}
_UNITS |= {"hrs": 3600, "days": 86400, "weeks": 7 * 86400}

#: Adds itself to a parser.
Argument = Callable[[Any], object]


class Command(command.Command):
    """A subclass lists only the ``arguments`` that it adds to those of its bases."""

    app: Any
    arguments: list[Argument] = []

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        # Or 'resume --all' would pass for --all-hosts.
        parser.allow_abbrev = False
        parser.formatter_class = argparse.RawDescriptionHelpFormatter
        for kind in reversed(type(self).__mro__):
            for add in vars(kind).get("arguments", ()):
                add(parser)
        return parser

    def say(self, line: str) -> None:
        print(text.one_line(line), file=self.app.stdout, flush=True)

    def warn(self, line: str) -> None:
        print(text.one_line(line), file=self.app.stderr, flush=True)


class FleetListing(Command):
    """Prints its rows, and then fails if none of the hosts that it asked answered."""

    unanswered = False

    def run(self, parsed_args: argparse.Namespace) -> Any:
        status = super().run(parsed_args)
        if self.unanswered:
            raise errors.PciCareError("No host answered.")
        return status


class Action(Command):
    """Reports in sentences, or with ``-f json`` prints its ``result``."""

    arguments = [
        lambda parser: parser.add_argument(
            "-f",
            "--format",
            dest="formatter",
            choices=("text", "json"),
            default="text",
            help="With json, the sentences go to standard error. Default: text.",
        )
    ]
    #: What has been done so far. It is printed even if the command then fails.
    result: Any
    as_json = False

    def run(self, parsed_args: argparse.Namespace) -> Any:
        self.result, self.as_json = [], parsed_args.formatter == "json"
        try:
            return super().run(parsed_args)
        finally:
            if self.as_json:
                print(json.dumps(self.result, indent=2), file=self.app.stdout)

    def say(self, line: str) -> None:
        (self.warn if self.as_json else super().say)(line)


def argument(name: str, purpose: str, **options: Any) -> Argument:
    return lambda parser: parser.add_argument(name, help=purpose, **options)


def flag(name: str, purpose: str) -> Argument:
    return argument(name, purpose, action="store_true")


def one_of(*arguments: Argument, required: bool = False) -> Argument:
    def add_all(parser: Any) -> None:
        group = parser.add_mutually_exclusive_group(required=required)
        for add in arguments:
            add(group)

    return add_all


def state_filter(states: Iterable[str]) -> Argument:
    return argument(
        "--state",
        "Only those in this state; may be repeated.",
        action="append",
        type=lambda typed: typed.strip().lower().replace("_", "-"),
        choices=list(states),
    )


def number_up_to(limit: int) -> Callable[[str], int]:
    def parse(typed: str) -> int:
        if not typed.strip().isdecimal() or not 1 <= int(typed) <= limit:
            raise argparse.ArgumentTypeError(f"give a number from 1 to {limit}")
        return int(typed)

    return parse


def duration(typed: str) -> int:
    """Parse a time such as ``90``, ``15 min``, ``1.5h`` or ``2 days`` into seconds."""
    found = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) *([a-z]*)", typed.strip().lower())
    units = [n for name, n in _UNITS.items() if found and name.startswith(found[2])]
    if not (found and units) or float(found[1]) * units[0] < 1:
        raise argparse.ArgumentTypeError("give a time such as 30s, 90m, 12h or 2d")
    return int(float(found[1]) * units[0])


REPLY_TIMEOUT = argument(
    "--reply-timeout",
    "How long to wait for each host, from a controller. Default: 2s.",
    metavar="TIME",
    type=duration,
    default=2,
)


def cell(value: Any, formatter: str) -> Any:
    if formatter in _QUOTING_FORMATS:
        return value
    if value is None:
        return ""
    if isinstance(value, (list, tuple)):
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
    if formatter in _QUOTING_FORMATS:
        return names, [[row[name] for name in names] for row in rows]
    return names, [[cell(row[name], formatter) for name in names] for row in rows]


def one(row: Mapping[str, Any], formatter: str) -> tuple[list[str], list[Any]]:
    return list(row), [cell(value, formatter) for value in row.values()]
