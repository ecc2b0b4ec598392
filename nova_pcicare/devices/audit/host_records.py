"""The records that hosts have now, and what nova says of their servers."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
import dataclasses
from typing import Any, Protocol

from nova_pcicare.devices.audit import gone_hosts, records
from nova_pcicare.devices.audit.records import Break, Flaws, GoneDrive, Holding, Stay
from nova_pcicare.devices.ledger import entries
from nova_pcicare.devices.ledger.entries import Query
from nova_pcicare.devices.rules.events import Entry

_GONE = f"{records.GONE}, and only the archive can have its records"


class Nova(Protocol):
    @property
    def unread(self) -> Mapping[str, str]:
        """Why each of these cells could not be read."""

    def stays(self, query: Query) -> list[Stay]: ...

    def gone_drives(self) -> list[GoneDrive]: ...

    def has_host(self, host: str) -> bool: ...


@dataclasses.dataclass
class HostRecords:
    #: Sends the operation ``spans`` to the hosts, and yields those that answer.
    ask: Callable[..., Iterator[tuple[str, Any]]]
    silent: dict[str, str]
    #: None on a compute host.
    nova: Nova | None = None

    def __post_init__(self) -> None:
        self.have_pruned: set[str] = set()
        #: The host of each chain, whose records may bear an earlier name.
        self.keepers: dict[str, str] = {}
        self._states: dict[str, Mapping[str, Any]] = {}
        self._names_on_record: set[str] = set()
        self._gone: set[str] = set()

    def spans(self, query: Query) -> list[Entry]:
        found: list[Entry] = []
        for host, answer in self.ask(query=dataclasses.asdict(query)):
            found += answer["entries"]
            self.keepers.update((e["chain"], host) for e in answer["entries"][:1])
            if answer["pruned"]:
                self.have_pruned.add(host)
            if "present" in answer:
                # The first, which was read together with the rows of the answer.
                self._states.setdefault(host, answer["present"])
            else:
                self.silent[host] = records.TOO_OLD
            if len(found) > entries.MOST_ENTRIES:
                raise entries.TooMany(entries.MOST_ENTRIES)
        self._names_on_record.update(entry["host"] for entry in found)
        return found

    def holdings(self, query: Query) -> Iterator[Holding]:
        for host, state in self._states.items():
            yield from records.holdings(host, state)

    def stays(self, query: Query) -> list[Stay]:
        if self.nova is None:
            return []
        found = self.nova.stays(query)
        self.silent.update(self.nova.unread)
        # A host that was renamed has taken its records along.
        hosts = {stay.host for stay in found} - self._names_on_record
        self._gone = {host for host in hosts if not self.nova.has_host(host)}
        return found

    def begins(self, hosts: Collection[str]) -> tuple[str, str] | None:
        """Only the hosts that are meant have been asked."""
        times = [state["begins"] for state in self._states.values() if state["begins"]]
        return (min(times), max(times)) if times else None

    def breaks(self, visited: Collection[str]) -> list[Break]:
        found = [Break(host, _GONE) for host in self._gone]
        for host, state in self._states.items():
            found += [records.gap(host, entry) for entry in state["gaps"]]
            if why := state["unchecked"]:
                found.append(Break(host, why, had_tenants=True))
            if state["begins"]:
                found.append(records.beginning(host, state["begins"]))
            if records.has_unmanaged(state):
                found.append(Break(host, records.NO_CLEANER))
        return found

    def gone_drives(self) -> list[GoneDrive]:
        if self.nova is None:
            return []
        gone = self.nova.gone_drives()
        self.silent.update(self.nova.unread)
        return gone_hosts.not_found_again(
            gone,
            (
                (host, drive["address"], drive["serial"])
                for host, state in self._states.items()
                for drive in state["drives"]
            ),
        )

    def has_ended(self, chain: str) -> bool:
        return False

    def flaws(self, entries: Iterable[Entry]) -> Flaws:
        """A host's own word needs no signature: it has the key."""
        return Flaws()
