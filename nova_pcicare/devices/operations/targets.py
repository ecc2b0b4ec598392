"""Which drives a request is about, so that it never reaches one that was not meant."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
import contextlib
import dataclasses
from typing import Any

from nova_pcicare import errors, text
from nova_pcicare.devices.ledger.tables import Tables
from nova_pcicare.devices.operations import reads
from nova_pcicare.devices.operations.device_filter import DeviceFilter
from nova_pcicare.devices.operations.host_ledger import select
from nova_pcicare.devices.rules import naming
from nova_pcicare.devices.rules.drive import Drive
from nova_pcicare.devices.rules.states import State

_ALSO_FOR_DEPARTED = ("hold", "release", "retire", "unhold", "unretire")
_KEPT = (State.HELD, State.QUARANTINED)


@dataclasses.dataclass
class Targets:
    drives: list[Drive] = dataclasses.field(default_factory=list)
    #: Those of the operator's names that this host knows.
    found: list[str] = dataclasses.field(default_factory=list)
    #: A line for each drive that the request leaves alone.
    kept: list[str] = dataclasses.field(default_factory=list)


def named(tables: Tables, verb: str, names: Sequence[str]) -> Targets:
    """Of several names, some may be other hosts'."""
    drives: dict[str, Drive] = {}
    found = []
    for name in names:
        with contextlib.suppress(*[errors.NotHere] * (len(names) > 1)):
            drives |= {drive.drive_id: drive for drive in _called(tables, verb, name)}
            found.append(name)
    return Targets(list(drives.values()), found)


def matching(tables: Tables, verb: str, where: Mapping[str, Any] | None) -> Targets:
    """With no filter, it is ``release --all``: each drive held as a precaution."""
    wanted, targets = DeviceFilter(**where or {}), Targets()
    for drive in reads.listed(tables):
        reachable = drive.present or verb == "hold"
        if not (reachable and wanted.matches(reads.row(tables, drive))):
            continue
        quarantined = drive.state is State.QUARANTINED
        if verb != "release":
            targets.drives.append(drive)
        elif (drive.held_on_request and not wanted.held_for) or (
            quarantined and where is None
        ):
            why = drive.hold.reason if drive.hold else drive.attempt.failure
            targets.kept.append(f"{drive.address} must be released by name: {why}.")
        elif drive.state in _KEPT or drive.held_on_request:
            targets.drives.append(drive)
    return targets


def _called(tables: Tables, verb: str, name: str) -> list[Drive]:
    if verb == "replace" and (slots := _lacking_their_drive(tables, name)):
        return slots
    drives = select(tables, name, departed_too=verb in _ALSO_FOR_DEPARTED)
    by_server = not naming.by_own_name(drives, name)
    if verb == "replace" and by_server:
        lives_here = any(drive.claimed_at for drive in drives)
        raise (errors.PciCareError if lives_here else errors.NotHere)(
            f"Server {text.one_line(name)} is not missing a drive. If you have just "
            "changed one, wait a few seconds for nova-compute to detect it."
        )
    if not by_server and naming.folded(name) != naming.folded(drives[0].serial):
        _require_no_predecessor(tables, verb, drives[0])
    return drives


def _lacking_their_drive(tables: Tables, server: str) -> list[Drive]:
    """Return what is in each slot in which a server misses its own drive."""
    return [
        drive
        for drive in tables.in_slots().values()
        if drive.slot.wrong_drive
        and naming.folded(drive.slot.other_claim or drive.server_uuid)
        == naming.folded(server)
    ]


def _require_no_predecessor(tables: Tables, verb: str, in_slot: Drive) -> None:
    """A slot's name may be meant for a drive that was pulled from it."""
    for gone in tables.departed() if in_slot.present else ():
        if gone.address == in_slot.address and _may_be_meant(verb, gone, in_slot):
            raise errors.PciCareError(
                f"{in_slot.address} has {in_slot.name} in it, and {gone.name} has left "
                f"it{' with data' * gone.unaccounted}. Give the serial number of the "
                "one that you mean."
            )


def _may_be_meant(verb: str, gone: Drive, in_slot: Drive) -> bool:
    if verb == "retire":
        # A device without a serial number has no name but its slot's.
        return gone.unaccounted or bool(gone.serial and in_slot.serial)
    is_kept = gone.unaccounted and bool(gone.hold or gone.state in _KEPT)
    return verb in ("release", "unhold") and is_kept
