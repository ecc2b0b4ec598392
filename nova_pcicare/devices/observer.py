"""The reconciler's outlet to monitoring."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from nova_pcicare.devices.rules.record import Record


class Observer:
    """Hears of what happens. No method may block or raise."""

    def clean_started(self, record: Record) -> None:
        pass

    def clean_ended(self, record: Record, certificate: Mapping[str, Any]) -> None:
        pass

    def clean_failed(self, record: Record, reason: str) -> None:
        pass

    def unreserved_from_outside(self, address: str) -> None:
        pass

    def surveyed(self, records: Collection[Record] | None, paused: bool) -> None:
        """Take the records after a pass, or None if the ledger cannot be used."""


class Several(Observer):
    def __init__(self, observers: Iterable[Observer]) -> None:
        self._observers = list(observers)

    def clean_started(self, record: Record) -> None:
        for observer in self._observers:
            observer.clean_started(record)

    def clean_ended(self, record: Record, certificate: Mapping[str, Any]) -> None:
        for observer in self._observers:
            observer.clean_ended(record, certificate)

    def clean_failed(self, record: Record, reason: str) -> None:
        for observer in self._observers:
            observer.clean_failed(record, reason)

    def unreserved_from_outside(self, address: str) -> None:
        for observer in self._observers:
            observer.unreserved_from_outside(address)

    def surveyed(self, records: Collection[Record] | None, paused: bool) -> None:
        for observer in self._observers:
            observer.surveyed(records, paused)
