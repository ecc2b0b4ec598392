"""Says what a request is about to do, and asks before it does what cannot be undone."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from nova_pcicare import errors
from nova_pcicare.devices.commands.hosts import HostCommand

#: A host's name, and what a request does to one of its drives.
Effect = tuple[str, Mapping[str, Any]]


def needs_question(effects: Sequence[Effect]) -> bool:
    """It would give up what someone chose to keep, or erase several drives."""
    gives_up = ("delay_cut", "was_kept", "ends_hold")
    return sum(_leads_to_erase(effect) for _, effect in effects) > 1 or any(
        effect.get(what) for _, effect in effects for what in gives_up
    )


def announce(command: HostCommand, effects: Sequence[Effect], everything: bool) -> None:
    """List the drives that would be erased, and the others too if ``everything``."""
    erased = [each for each in effects if _leads_to_erase(each[1])]
    others = [each for each in effects if everything and not _leads_to_erase(each[1])]
    for does, listed in (("ERASES", erased), ("changes, and does not erase,", others)):
        if listed:
            command.warn(f"This {does} {len(listed)} drive{'s' * (len(listed) > 1)}:")
        for host, effect in listed:
            command.warn(f"  {command.where(host, effect['address'])}{_about(effect)}")


def ask(command: HostCommand, required: bool = False) -> None:
    """Without a terminal it goes on, unless an answer is ``required``."""
    if command.app.stdin.isatty():
        command.warn("Type yes to go on:")
        if command.app.stdin.readline().strip().lower() not in ("y", "yes"):
            raise errors.PciCareError("Nothing was done.")
    elif required:
        raise errors.PciCareError("Nothing was done. To go on, add --yes.")


def _leads_to_erase(effect: Mapping[str, Any]) -> bool:
    return bool(effect["erases"] or effect.get("erases_in"))


def _about(effect: Mapping[str, Any]) -> str:
    """A host of an earlier release sends fewer fields."""
    said = {
        "serial": ", drive {}",
        "server_uuid": ", with the data of server {}",
        "delay_cut": ", which would otherwise be kept for {} s more",
        "hold": ", ON HOLD: {}",
        "note": ". Change: {}",
        "erases_in": "; the erase follows in {} s",
    }
    return "".join(said[name].format(effect[name]) for name in said if effect.get(name))
