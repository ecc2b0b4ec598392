"""Reads one of a few words, as people type them."""

from collections.abc import Iterable

from nova_pcicare import errors


def choice(option: str, typed: str, choices: Iterable[str]) -> str:
    known = {plain(name): name for name in choices}
    if plain(typed) not in known:
        raise errors.SettingsError(
            f"[pcicare] {option}",
            f"{typed!r} is not known",
            f"Use one of {', '.join(known.values())}",
        )
    return known[plain(typed)]


def plain(name: str) -> str:
    return " ".join(name.lower().replace("_", " ").replace("-", " ").split())
