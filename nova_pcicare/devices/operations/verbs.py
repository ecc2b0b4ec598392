"""Which rule an operator's verb stands for."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from nova_pcicare import errors, text
from nova_pcicare.devices.operations.host_ledger import HostLedger
from nova_pcicare.devices.rules import requests
from nova_pcicare.devices.rules.drive import Become, Drive
from nova_pcicare.devices.rules.states import State

MAX_REASON = 500

Details = Mapping[str, Any]


def checked_reason(reason: str) -> str:
    if not 0 < len(reason.strip()) <= MAX_REASON:
        raise errors.PciCareError(f"Give a --reason of 1 to {MAX_REASON} characters.")
    return reason.strip()


def release(drive: Drive, trust: str | None = None) -> Become:
    """Scripts use this verb for four things. It does the one that applies."""
    if trust is not None:
        return requests.trust(drive, trust)
    meanings = _meanings_of_release(drive)
    if len(meanings) > 1:
        raise requests.RequestRefused(
            f"'release' could mean several things for {drive.name} in "
            f"{drive.address}, so nothing was done. {' '.join(meanings.values())}"
        )
    return next(iter(meanings), requests.release)(drive)


def _meanings_of_release(drive: Drive) -> dict[Callable[[Drive], Become], str]:
    """Map each rule that applies to the advice for an operator who meant it."""
    found: dict[Callable[[Drive], Become], str] = {}
    hold, quarantined = drive.hold, drive.state is State.QUARANTINED
    unhold = f"'device unhold' ends its hold ({hold and hold.reason})"
    if drive.state is State.HELD:
        found[requests.release] = f"{unhold}, and it is then ERASED."
    elif drive.held_on_request or (hold and not quarantined):
        found[requests.unhold] = f"{unhold}."
    if quarantined:
        found[requests.release] = (
            f"{'After that, ' * drive.held_on_request}'device "
            f"{'retire' if drive.retirement else 'release'}' ends its quarantine and "
            "ERASES it."
        )
    if drive.retirement:
        found[requests.unretire] = "'device unretire' undoes its retirement."
    if drive.obstacle.failed_migration:
        drop = "'device drop-claim' ends the claim of its failed migration."
        found[requests.drop_claim] = drop
    return found


_RULES: dict[str, Callable[..., Become]] = {
    "clean": requests.clean,
    "confirm": requests.confirm,
    "drop-claim": requests.drop_claim,
    "give-back": requests.give_back,
    "hold": requests.hold,
    "qualify": requests.qualify,
    "relearn": requests.relearn,
    "release": release,
    "replace": requests.replace,
    "retire": requests.retire,
    "unhold": requests.unhold,
    "unretire": requests.unretire,
}


def rule(host: HostLedger, verb: str, details: Details) -> Callable[[Drive], Become]:
    """Check a request, and return what it does to a drive."""
    if verb not in _RULES:
        raise errors.Unsupported(
            f"Its nova-pcicare has no '{text.one_line(verb)}'. Upgrade it."
        )
    if host.remote and details.get("trust") is not None:
        raise errors.PciCareError("--trust works only on the drive's own host.")
    if host.settings.observe_only and verb in ("qualify", "give-back"):
        raise errors.PciCareError(
            f"'device {verb}' does nothing while [pcicare] observe_only is set. "
            "Switch it off."
        )
    given = [name for name in ("reason", "trust") if details.get(name) is not None]
    checked = {**details, **{name: checked_reason(details[name]) for name in given}}
    return lambda drive: _RULES[verb](drive, **checked)
