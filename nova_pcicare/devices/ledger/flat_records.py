"""Reads a drive from the one flat record that formats 1 to 3 kept of it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from nova_pcicare import text
from nova_pcicare.devices.rules.contents import (
    Contents,
    Erased,
    Exposure,
    Gap,
    Seal,
    ServerData,
    Tenant,
    Unknown,
)
from nova_pcicare.devices.rules.drive import (
    Attempt,
    Drive,
    GiveBack,
    Hold,
    Inspect,
    Obstacle,
    Orders,
    Qualification,
    Retirement,
    Sighting,
    Stage,
)
from nova_pcicare.devices.rules.slot import Slot
from nova_pcicare.devices.rules.states import Cause, State

Flat = Mapping[str, Any]


def drive_of(old: Flat, certificate: Flat | None) -> Drive:
    """``certificate`` is its latest. A key that a format lacked reads as null."""
    get, contents = old.get, _contents(old, certificate or {})
    unidentified = old["look"] == "identity"
    return Drive(
        slot=Slot(
            old["address"],
            old["cleaner"],
            get("resource_class"),
            old["provider_uuid"],
            old["generation"],
            old["offered"],
            tuple(old["shown"]),
            tuple(old["claimants"]),
            get("other_claim"),
            get("wrong_drive"),
        ),
        state=State(old["state"]),
        since=old["since"],
        present=old["present"],
        waiting_for=old["waiting_for"],
        obstacle=Obstacle(None, get("failed_migration"), get("forecast")),
        drive_id=old["drive_id"],
        serial=old["serial"],
        sighting=Sighting(
            get("insertion"),
            bool(get("identified")),
            get("doubt"),
            get("doubted_insertion"),
            missed=not old["present"],
        ),
        baseline=old["baseline"],
        traits=tuple(old["traits"]),
        pristine=old["pristine"],
        contents=contents,
        seal=Seal(fingerprint=get("fingerprint")),
        gap=Gap(Exposure.UNWATCHED, "the host was off") if unidentified else None,
        inspect=Inspect(old["look"]) if old["look"] and not unidentified else None,
        claimed_at=old["claimed_at"],
        delay_served=old["delay_served"],
        attempt=Attempt(
            old["attempts"],
            old["failure"],
            get("host_fault"),
            old["checkpoint"],
            old["progress"],
            # They did not say whether an erase or an absence had spoilt the data.
            began=isinstance(contents, ServerData) and not old["intact"],
        ),
        orders=Orders(
            old["trust"], old["skip_delay"], old["drop_claim"], get("replacing")
        ),
        hold=Hold(old["hold"], old["hold_requested"]) if old["hold"] else None,
        give_back=GiveBack(old["given_back"]) if get("given_back") else None,
        retirement=Retirement(old["retired"], old["written_off"])
        if get("retired")
        else None,
        qualification=_qualification(old),
    )


def _contents(old: Flat, certificate: Flat) -> Contents:
    state, server = State(old["state"]), old["server_uuid"]
    cause = Cause(old["cause"]) if old["cause"] else None
    unfit = certificate.get("unfit_reason")
    worn = (
        state is State.QUARANTINED
        and unfit
        and old["failure"] == text.one_line(unfit)
        and certificate["server_uuid"] == server
        and certificate["level"] != "unknown"
    )
    tenant = server and Tenant(
        server, old["project_id"], old.get("after_migration"), None if worn else cause
    )
    if state is State.CLEAN or worn:
        ours = certificate.get("server_uuid") == server
        return Erased(tenant, certificate.get("id") if ours else None)
    if tenant and (cause or state is State.IN_USE):
        return ServerData(tenant)
    never_seen = not (old["present"] or old["serial"] or server)
    return Unknown("an earlier release did not record it", tenant, not never_seen)


def _qualification(old: Flat) -> Qualification | None:
    asked = old.get("qualification")
    if not asked or old["state"] != State.HELD.value:
        return None
    return Qualification(
        asked["id"],
        tuple(asked["methods"]),
        asked["recreate"],
        Stage(asked["stage"]),
        asked.get("report"),
        asked.get("reason"),
    )
