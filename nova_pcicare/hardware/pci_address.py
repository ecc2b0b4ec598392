"""PCI addresses, as people type them and as the kernel spells them."""

from __future__ import annotations

import re

_ADDRESS = re.compile(
    r"(?:([0-9a-f]{1,8}):)?([0-9a-f]{1,2}):([01]?[0-9a-f])\.([0-7])", re.ASCII
)


def spell(domain: int, bus: int, slot: int, function: int) -> str:
    return f"{domain:04x}:{bus:02x}:{slot:02x}.{function:x}"


def parse(text: str) -> str | None:
    """Return the full lower-case form, or None if this is no PCI address."""
    match = _ADDRESS.fullmatch(text.strip().lower())
    if not match:
        return None
    return spell(*(int(part or "0", 16) for part in match.groups()))
