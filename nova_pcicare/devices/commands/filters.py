"""The flags that pick devices, for ``device list`` and for requests on many."""

from __future__ import annotations

import argparse
import re
import sys

from nova_pcicare.commands import Argument, argument, state_filter
from nova_pcicare.devices.operations.device_filter import DeviceFilter
from nova_pcicare.devices.rules import states

_AMOUNT = r"(\d{1,15}(?:\.\d+)?)([a-z%]*)"
_BYTES = {"": 1e9, "b": 1.0}
for _power, _prefix in enumerate("kmgtp", 1):
    _BYTES |= {_prefix: 1e3**_power, f"{_prefix}b": 1e3**_power}
    _BYTES |= {f"{_prefix}i": 1024.0**_power, f"{_prefix}ib": 1024.0**_power}
#: A "3.84 TB" drive has a few hundred megabytes more.
_SIZE_TOLERANCE = 0.01


def _range(
    typed: str, units: dict[str, float], slack: float, alone: str
) -> list[int] | None:
    """Parse ``5``, ``>5``, ``<=5``, ``5+`` or ``5-9``. ``alone`` is what 5 means."""
    words = "".join(typed.lower().split())
    found = re.fullmatch(rf"([<>]?=?){_AMOUNT}(?:(\+)|(?:-|\.\.){_AMOUNT})?", words)
    if not found:
        return None
    sign, first, unit, or_more, last, last_unit = found.groups()
    unit = unit or last_unit or ""
    if not {unit, last_unit or unit} <= units.keys() or (sign and (last or or_more)):
        return None
    low = float(first) * units[unit]
    high = float(last) * units[last_unit or unit] if last else low
    least, most = round(low * (1 - slack)), round(high * (1 + slack))
    spans = {
        "=": [least, most],
        ">=": [least, sys.maxsize],
        ">": [most + 1, sys.maxsize],
        "<=": [0, most],
        "<": [0, least - 1],
    }
    implied = ">=" if or_more else "=" if last else alone
    return spans[sign or implied] if low <= high else None


def _size(typed: str) -> list[int]:
    if span := _range(typed, _BYTES, _SIZE_TOLERANCE, "="):
        return span
    raise argparse.ArgumentTypeError("give a size such as 960G, 3.84TB, '<2T' or 1-4T")


def _wear(typed: str) -> list[int]:
    if span := _range(typed, {"": 1, "%": 1}, 0, ">="):
        return span
    raise argparse.ArgumentTypeError("give a percentage such as 80, '<10' or 50-79")


def _text(typed: str) -> str:
    if not typed.strip():
        raise argparse.ArgumentTypeError("it is empty")
    return typed.strip()


def _repeatable(name: str, purpose: str, metavar: str, parse: object) -> Argument:
    purpose = f"Only those {purpose}; may be repeated."
    return argument(name, purpose, action="append", type=parse, metavar=metavar)


FILTERS = [
    state_filter([*states.SHOWN, states.DEPARTED, states.UNPROTECTED]),
    _repeatable("--project", "last used by this project", "NAME|ID", _text),
    _repeatable("--model", "whose model's name contains this", "TEXT", _text),
    _repeatable("--firmware", "with this firmware revision", "REVISION", _text),
    _repeatable("--size", "of a size such as 3.84T, '<2T' or 1-4T", "SIZE", _size),
    _repeatable(
        "--wear", "worn this much or more, or '<10' or 50-79", "PERCENT", _wear
    ),
    _repeatable("--held-for", "whose hold has exactly this reason", "REASON", _text),
]


def given(arguments: argparse.Namespace) -> DeviceFilter | None:
    values = {name: getattr(arguments, name, None) for name in vars(DeviceFilter())}
    chosen = {name: value for name, value in values.items() if value}
    return DeviceFilter(**chosen) if chosen else None
