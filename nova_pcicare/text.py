"""Keeps text from drives, tenants and operators harmless where it is shown."""

from collections.abc import Iterable
import difflib

MAX_LINE = 1000


def one_line(text: object) -> str:
    """Escape control characters, so that text can forge no log line or colour."""
    raw = str(text)
    if len(raw) > MAX_LINE:
        raw = raw[:MAX_LINE] + "..."
    return "".join(
        character if character.isprintable() else ascii(character)[1:-1]
        for character in raw
    )


def suggestion(typed: str, hosts: Iterable[str]) -> str:
    """Return a sentence with the host nearest to a mistyped one, if any is near."""
    # A domain that all hosts share would make them all look alike.
    by_short_name = {host.lower().partition(".")[0]: host for host in sorted(hosts)}
    short = typed.strip().lower().partition(".")[0][:MAX_LINE]
    near = difflib.get_close_matches(short, by_short_name, 1)
    return f"Did you mean {one_line(by_short_name[near[0]])}? " if near else ""
