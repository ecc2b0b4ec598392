"""The reconciler's outlets to monitoring."""

from __future__ import annotations

import abc
from collections.abc import Collection, Iterable, Sequence
from typing import Any, cast

from nova_pcicare.devices.nicety import Nicety
from nova_pcicare.devices.rules.drive import Drive
from nova_pcicare.devices.rules.events import Entry


class Observer:
    """Hears of what happens. No method may block."""

    #: For the log, after "Cannot".
    task = "report on devices"

    def clean_ended(self, seconds: float) -> None:
        pass

    def clean_failed(self) -> None:
        pass

    def unreserved_from_outside(self, address: str) -> None:
        pass

    def surveyed(
        self, drives: Collection[Drive] | None, paused: bool, departed: int = 0
    ) -> None:
        """Take the drives after a pass, or None if the ledger cannot be used."""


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
