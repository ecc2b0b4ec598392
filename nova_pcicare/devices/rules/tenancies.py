"""Works out from journal entries what became of each server's data on each drive.

Only an erase that is on record counts. In doubt, the answer is not "erased".
"""

from __future__ import annotations

import collections
from collections.abc import Iterable, Iterator
import dataclasses
import operator

from nova_pcicare.devices.rules import states
from nova_pcicare.devices.rules.events import Entry, Event
from nova_pcicare.devices.rules.states import State

ERASED = "erased"
_BEGINS = (Event.CLAIMED, Event.RELEASED)
_ARRIVALS = (Event.IDENTIFIED, Event.RETURNED)
#: A claim from one of these states does not show that the data was still there.
_SEEMED_BLANK = (None, State.CLEAN.value, State.UNMANAGED.value)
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
    #: Set while the drive is away from its host.
    departure: Entry | None = None
    has_departed: bool = False
    #: The servers that got the drive with this data on it.
    later_servers: list[str] = dataclasses.field(default_factory=list)
    #: One of them got it other than by a give-back to the same project.
    exposed: bool = False
    #: The drive went to another server, and no record says what came before.
    lost_track: bool = False

    @property
    def server_uuid(self) -> str:
        return str(self.first["server_uuid"])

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
        if self.lost_track:
            return "the record of its erase is missing"
        if self.departure and self.departure.get("written_off"):
            return f"retired with the data on it: {self.departure.get('fate')}"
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
        if event == Event.ERASED:
            # After a restored backup, an erase can be listed later than it happened.
            if own or server in self.later_servers or not self._precedes(entry):
                self.erase = entry
        elif event == Event.TRUSTED:
            self.trust = entry
        elif event in _BEGINS and own:
            self.released = entry if event == Event.RELEASED else None
        elif event in _BEGINS and server and server not in self.later_servers:
            self._hand_on(entry, server)
        if event == Event.DEPARTED or entry.get("written_off"):
            self.departure, self.has_departed = entry, True
        elif event in (*_ARRIVALS, Event.ERASED):
            self.departure = None
        self.serial = entry.get("serial") or self.serial
        self.last = entry

    def _precedes(self, entry: Entry) -> bool:
        return bool(entry["time"] < self.last["time"])

    def _hand_on(self, entry: Entry, server: str) -> None:
        was = entry.get("previous_state")
        unseen = was in _SEEMED_BLANK or entry["event"] == Event.RELEASED
        if unseen and not self.trust:
            self.lost_track = True
            return
        same_project = entry.get("project_id") == self.project_id
        self.exposed |= not (was == states.GIVEN_BACK and same_project)
        self.later_servers.append(server)


def trace(entries: Iterable[Entry]) -> list[Tenancy]:
    """Return the tenancies in whole spans of entries, oldest first."""
    drives = _Drives(entries)
    found, told = [], set()
    for first in drives.beginnings():
        if first["id"] in told:
            continue
        tenancy = Tenancy(first, first)
        for entry in drives.onwards(first):
            tenancy.take(entry)
            if tenancy.lost_track:
                break
            if entry.get("server_uuid") == tenancy.server_uuid:
                told.add(entry["id"])
            if tenancy.erase:
                break
        found.append(tenancy)
    return found


def _drive(entry: Entry) -> tuple[str, str]:
    return entry["chain"], entry["drive_id"]


class _Drives:
    def __init__(self, entries: Iterable[Entry]) -> None:
        self._entries: dict[tuple[str, str], list[Entry]] = {}
        self._arrivals = collections.defaultdict(list)
        self._index: dict[str, int] = {}
        unique = {entry["id"]: entry for entry in entries}.values()
        for entry in sorted(unique, key=operator.itemgetter("position")):
            own = self._entries.setdefault(_drive(entry), [])
            self._index[entry["id"]] = len(own)
            own.append(entry)
            if entry["event"] in _ARRIVALS and entry.get("serial"):
                self._arrivals[entry["serial"]].append(entry)

    def beginnings(self) -> list[Entry]:
        found = []
        for entries in self._entries.values():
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

    def onwards(self, entry: Entry) -> Iterator[Entry]:
        """Follow a drive from this entry, also into another host's or a new ledger."""
        seen: set[str] = set()
        serial, last_here, away = None, entry["time"], False
        following: Entry | None = entry
        while following:
            yield (entry := following)
            seen.add(entry["id"])
            serial = entry.get("serial") or serial
            if entry.get("written_off") and entry.get("fate") == "destroyed":
                serial = None  # Whatever turns up under that number is another drive.
            if entry["event"] in (*_ARRIVALS, Event.DEPARTED):
                away = entry["event"] == Event.DEPARTED
            # A host that was off notices a departure after the drive has arrived.
            last_here = last_here if away else entry["time"]
            own, index = self._entries[_drive(entry)], self._index[entry["id"]] + 1
            following = own[index] if index < len(own) else None
            if following and not (away and following["event"] == Event.RETURNED):
                continue
            elsewhere = [
                arrival
                for arrival in self._arrivals.get(serial, ())
                if arrival["id"] not in seen
                and arrival["chain"] != entry["chain"]
                and arrival["time"] > last_here
                and (following is None or arrival["time"] <= following["time"])
                # Serial numbers can repeat, so the drive must be known to have gone.
                and (away or _place(arrival) == _place(entry))
            ]
            following = min(elsewhere, key=lambda e: e["time"], default=following)
            if following and following["id"] in seen:
                return


def _place(entry: Entry) -> tuple[str, str]:
    return entry["host"], entry["address"]
