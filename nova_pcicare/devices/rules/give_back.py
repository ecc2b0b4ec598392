"""Keeping a released drive, unerased, for the next server of its last project.

The drive stays dirty and reserved. ``hooks/given_back.py`` is the scheduler's half.
"""

from __future__ import annotations

from dataclasses import replace
import time

from nova_pcicare.devices import traits
from nova_pcicare.devices.rules import lifecycle
from nova_pcicare.devices.rules.contents import ServerData
from nova_pcicare.devices.rules.drive import Become, Drive, GiveBack
from nova_pcicare.devices.rules.facts import Server
from nova_pcicare.devices.rules.states import Cause, State

LONGEST = 90 * 86400


def objection(drive: Drive, seconds: int) -> str | None:
    address = drive.address
    if not 0 < seconds <= LONGEST:
        return f"Give --for a time of up to {LONGEST} seconds."
    if drive.state not in (State.DIRTY, State.HELD) or drive.retirement:
        return (
            f"Device {address} is {drive.status}. Only a dirty or held drive that is "
            "not being retired can be given back."
        )
    intact = isinstance(drive.contents, ServerData) and not drive.attempt.began
    if not (intact and drive.project_id):
        return (
            f"Device {address} is not known to hold just what its last server left: "
            "an erase began, or it was out of the ledger's sight. Run 'nova-pcicare "
            f"device hold {address}', and copy any data off on the host."
        )
    if not drive.present or drive.sighting.doubt or drive.slot.other_claim:
        return (
            f"Device {address} must be in its slot and identified. See 'nova-pcicare "
            f"device show {address}'."
        )
    return None


def begun(drive: Drive, seconds: int) -> Become:
    freed = lifecycle.released(drive)
    kept = replace(
        freed,
        give_back=GiveBack(seconds),
        since=time.time(),
        delay_served=0,
        orders=replace(freed.orders, trust=None),
    )
    note = f"given back to project {drive.project_id}, for up to {seconds} s"
    return Become(kept, note)


def expired(drive: Drive) -> Become:
    over = replace(drive, give_back=None, orders=replace(drive.orders, skip_delay=True))
    return Become(over, f"project {drive.project_id} did not take it in time")


def kept_for(drive: Drive) -> str | None:
    """Return the project whose next build may have the drive unerased."""
    kept = drive.give_back and drive.state is State.DIRTY
    return drive.project_id if kept and isinstance(drive.contents, ServerData) else None


def after_build(drive: Drive, server: Server, cause: Cause) -> GiveBack | None:
    """It stays set while the new server has the drive, in case the build fails."""
    rescheduled = cause is Cause.DELETE and not server.gone
    return drive.give_back if rescheduled or not server.launched else None


def traits_of(drive: Drive) -> set[str]:
    project, server = kept_for(drive), drive.server_uuid
    if not (project and server and drive.verified):
        return set()
    return {traits.GIVEN_BACK, traits.kept_for(project), traits.kept_from(server)}
