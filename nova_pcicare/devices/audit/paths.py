"""Follows a drive through the records, also into another host's or a new ledger.

Clocks differ between hosts, and serial numbers can repeat. So a drive is followed
only where more than the clocks shows that it came there afterwards.
"""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterable, Iterator
import itertools
import operator

from nova_pcicare.devices.audit.records import Holding
from nova_pcicare.devices.rules.events import Entry, Event

ARRIVALS = (Event.IDENTIFIED, Event.RETURNED)
#: A ledger's chain, and its id for a drive.
Key = tuple[str, str]


class Paths:
    def __init__(
        self,
        entries: Iterable[Entry],
        holdings: Iterable[Holding] = (),
        has_ended: Callable[[str], bool] = lambda chain: False,
    ) -> None:
        self.by_drive: dict[Key, list[Entry]] = {}
        self._arrivals = collections.defaultdict(list)
        self._index: dict[str, int] = {}
        self._has_ended = has_ended
        self._in_slots = {(h.chain, h.drive_id) for h in holdings if h.present}
        #: The drives of each serial number, in each chain.
        self._named = collections.defaultdict(set)
        for held in holdings:
            self._named[held.chain, held.serial].add(held.drive_id)
        unique = {entry["id"]: entry for entry in entries}.values()
        for entry in sorted(unique, key=operator.itemgetter("position")):
            own = self.by_drive.setdefault(_key(entry), [])
            self._index[entry["id"]] = len(own)
            own.append(entry)
            if holdings and (serial := entry.get("serial")):
                self._named[entry["chain"], serial].add(entry["drive_id"])
                if entry["event"] in ARRIVALS:
                    self._arrivals[serial].append(entry)

    def onwards(self, entry: Entry) -> Iterator[Entry]:
        seen: set[str] = set()
        serial, last_here, away = None, entry, False
        following: Entry | None = entry
        while following and following["id"] not in seen:
            yield (entry := following)
            seen.add(entry["id"])
            serial = entry.get("serial") or serial
            if entry.get("written_off") and entry.get("fate") == "destroyed":
                serial = None  # Whatever turns up under that number is another drive.
            if entry["event"] in (*ARRIVALS, Event.DEPARTED):
                away = entry["event"] == Event.DEPARTED
            # A host that was off notices a departure after the drive has arrived.
            last_here = last_here if away else entry
            own, index = self.by_drive[_key(entry)], self._index[entry["id"]] + 1
            if index < len(own):
                following = own[index]
            elif serial and (away or self._has_ended(entry["chain"])):
                following = self._next_arrival(serial, last_here)
            else:
                following = None

    def _next_arrival(self, serial: str, last_here: Entry) -> Entry | None:
        later = [
            arrival
            for arrival in self._arrivals.get(serial, ())
            if arrival["chain"] != last_here["chain"]
            and arrival["time"] > last_here["time"]
            and all(
                len(self._named[e["chain"], serial]) < 2 for e in (arrival, last_here)
            )
            and self._came_after(arrival, last_here)
        ]
        return min(later, key=operator.itemgetter("time"), default=None)

    def _came_after(self, arrival: Entry, last_here: Entry) -> bool:
        """Does the drive itself, by its counters or by where it is now, bear it out?"""
        since = self.by_drive[_key(arrival)][self._index[arrival["id"]] + 1 :]
        stay = list(itertools.takewhile(lambda e: e["event"] != Event.DEPARTED, since))
        unerased = list(itertools.takewhile(lambda e: e["event"] != Event.ERASED, stay))
        events = {entry["event"] for entry in unerased}
        if {Event.TRUSTED, Event.CLAIMED} <= events:
            return True  # It can only make the answer worse.
        erase = next(iter(stay[len(unerased) :]), {})
        if erase.get("writes") and last_here.get("writes"):
            return bool(erase["writes"] > last_here["writes"])
        # A blank drive on another host may be a twin, while ours is in a drawer.
        has_data = Event.HELD in events or arrival["host"] == last_here["host"]
        return has_data and stay == since and _key(arrival) in self._in_slots


def _key(entry: Entry) -> Key:
    return entry["chain"], entry["drive_id"]
