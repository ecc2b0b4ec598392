"""Works out from journal entries what became of each server's data on each drive.

Only an erase that is on record counts. In doubt, the answer is not "erased".
"""

from __future__ import annotations

from collections.abc import Iterable
import dataclasses
import operator

from nova_pcicare.devices.audit.paths import ARRIVALS, Paths
from nova_pcicare.devices.ledger.entries import is_erase
from nova_pcicare.devices.rules import states
from nova_pcicare.devices.rules.events import Entry, Event
from nova_pcicare.devices.rules.states import State

ERASED = "erased"
_BEGINS = (Event.CLAIMED, Event.RELEASED)
#: Before claims said so, one from these states showed that its server was found.
_UNWATCHED = (None, State.IN_USE.value, State.UNMANAGED.value)
_WHILE_UNERASED = {
    State.IN_USE.value: "in-use",
    State.HELD.value: "held",
    State.QUARANTINED.value: "quarantined",
    State.UNMANAGED.value: "unmanaged",
    states.GIVEN_BACK: "given-back",
}


@dataclasses.dataclass
class Tenancy:
    """One server's data on one drive, from its claim to its erase."""

    first: Entry
    last: Entry
    project_id: str | None = None
    serial: str | None = None
    released: Entry | None = None
    erase: Entry | None = None
    trust: Entry | None = None
    #: The copies of migrations that brought the data here, or took it on.
    copies: list[Entry] = dataclasses.field(default_factory=list)
    #: Set while the drive is away from its host.
    departure: Entry | None = None
    #: The servers that got the drive with this data on it.
    later_servers: list[str] = dataclasses.field(default_factory=list)
    #: One of them got it other than by a give-back to the same project.
    exposed: bool = False
    #: The drive went to another server, and no record says what came before.
    lost_track: bool = False
    #: All that it rests on.
    entries: list[Entry] = dataclasses.field(default_factory=list)

    @property
    def server_uuid(self) -> str:
        return str(self.first["server_uuid"])

    @property
    def began_unseen(self) -> bool:
        return _was_found(self.first)

    @property
    def outcome(self) -> str:
        if self.lost_track:
            return "unknown"
        if self.erase and self.erase.get("level") == "reset":
            return "reset"
        if self.erase:
            return "erased-after-reuse" if self.exposed else ERASED
        if self.departure:
            return "departed"
        if self.trust and (self.exposed or self.last.get("state") == State.CLEAN):
            return "trusted"
        if self.later_servers:
            return "reused" if self.exposed else "given-back"
        return _WHILE_UNERASED.get(self.last.get("state", ""), "waiting")

    @property
    def detail(self) -> str | None:
        return "; ".join(filter(None, (self._fate(), *map(_copy, self.copies)))) or None

    def _fate(self) -> str | None:
        if self.lost_track:
            return "the record of its erase is missing"
        if self.departure and self.departure.get("written_off"):
            return f"retired with the data on it: {self.departure.get('fate')}"
        if self.departure and self.departure.get("gone"):
            return "its host has left the cloud, and no erase is on record"
        if self.erase and self.erase["host"] != self.first["host"]:
            return f"erased on {self.erase['host']}, as a drive of this serial number"
        if self.erase and self.erase.get("unfit_reason"):
            return f"quarantined after its erase: {self.erase['unfit_reason']}"
        reason = (self.trust or self.last).get("reason")
        return f"trusted: {reason}" if self.trust and self.erase else reason

    def take(self, entry: Entry) -> None:
        event, server = entry["event"], entry.get("server_uuid")
        own = server == self.server_uuid
        if own:
            self.project_id = self.project_id or entry.get("project_id")
        self.entries.append(entry)
        if is_erase(entry):
            # After a restored backup, an erase can be listed later than it happened.
            if own or server in self.later_servers or not self._precedes(entry):
                self.erase = entry
        elif event == Event.COPIED and own:
            self.copies.append(entry)
        elif event == Event.TRUSTED:
            self.trust = entry
        elif event in _BEGINS and own:
            self.released = entry if event == Event.RELEASED else None
        elif event in _BEGINS and server and server not in self.later_servers:
            self._hand_on(entry, server)
        if event == Event.DEPARTED or entry.get("written_off"):
            self.departure = entry
        elif event in (*ARRIVALS, Event.ERASED):
            self.departure = None
        self.serial = entry.get("serial") or self.serial
        self.last = entry

    def _precedes(self, entry: Entry) -> bool:
        return bool(entry["time"] < self.last["time"])

    def _hand_on(self, entry: Entry, server: str) -> None:
        was = entry.get("previous_state")
        # Neither shows that the data was still there.
        if _was_found(entry) or (was == State.CLEAN and not self.trust):
            self.lost_track = True
            return
        same_project = entry.get("project_id") == self.project_id
        self.exposed |= not (was == states.GIVEN_BACK and same_project)
        self.later_servers.append(server)


def _copy(entry: Entry) -> str:
    way = "to" if "copied_to" in entry else "from"
    other = entry[f"copied_{way}"]
    drive = f"drive {other['serial']} of " if other["serial"] else ""
    return f"copied {way} {drive}{other['host']}"


def _was_found(entry: Entry) -> bool:
    """Did the server get the drive at a time that no record covers?"""
    unwatched = "contents" not in entry and entry.get("previous_state") in _UNWATCHED
    return bool(entry["event"] != Event.CLAIMED or entry.get("found") or unwatched)


def trace(paths: Paths) -> list[Tenancy]:
    """Return the tenancies in whole spans of entries, oldest first."""
    found, told = [], set()
    for first in _beginnings(paths.by_drive.values()):
        if first["id"] in told:
            continue
        tenancy = Tenancy(first, first)
        for entry in paths.onwards(first):
            tenancy.take(entry)
            if tenancy.lost_track:
                break
            if entry.get("server_uuid") == tenancy.server_uuid:
                told.add(entry["id"])
            if tenancy.erase:
                break
        found.append(tenancy)
    return found


def _beginnings(drives: Iterable[list[Entry]]) -> list[Entry]:
    found = []
    for entries in drives:
        servers = set()
        for entry in entries:
            server = entry.get("server_uuid")
            # A certificate may be all that an earlier release kept of a tenancy.
            alone = entry["event"] == Event.ERASED and entry.get("imported")
            if server and (entry["event"] in _BEGINS or alone):
                if not (alone and server in servers):
                    found.append(entry)
                servers.add(server)
    return sorted(found, key=operator.itemgetter("time"))
