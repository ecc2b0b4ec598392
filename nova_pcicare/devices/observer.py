"""The reconciler's outlets to monitoring."""

from __future__ import annotations

import abc
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, cast

from nova_pcicare.devices.nicety import Nicety
from nova_pcicare.devices.rules.events import Entry
from nova_pcicare.devices.rules.record import Record


class Observer:
    """Hears of what happens. No method may block."""

    #: For the log, after "Cannot".
    task = "report on devices"

    def clean_started(self, record: Record) -> None:
        pass

    def clean_ended(self, record: Record, certificate: Mapping[str, Any]) -> None:
        pass

    def clean_failed(self, record: Record, reason: str) -> None:
        pass

    def unreserved_from_outside(self, address: str) -> None:
        pass

    def surveyed(
        self, records: Collection[Record] | None, paused: bool, departed: int = 0
    ) -> None:
        """Take the records after a pass, or None if the ledger cannot be used."""


class Listener(abc.ABC):
    """Follows the journal, on a thread of its own. It may block."""

    #: A plural for the log. The ledger keeps its place in the journal under it.
    name: str

    @abc.abstractmethod
    def wants(self, entry: Entry) -> bool: ...

    @abc.abstractmethod
    def tell(self, entry: Entry, servers: Sequence[str]) -> None:
        """Take an entry about these servers' data. ``Unreachable`` has it repeated."""


def as_niceties(observers: Iterable[Observer]) -> Observer:
    """Return one observer that tells each of these, whichever of them fail."""
    listening = list(observers)

    class Niceties:
        def __getattr__(self, event: str) -> Any:
            guards = [Nicety(each.task) for each in listening]

            def tell(*facts: Any) -> None:
                for each, guard in zip(listening, guards):
                    with guard:
                        getattr(each, event)(*facts)

            setattr(self, event, tell)
            return tell

    return cast(Observer, Niceties())
