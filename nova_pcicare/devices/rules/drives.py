"""All of a host's records in memory, for rules that move drives between slots."""

import dataclasses

from nova_pcicare.devices.rules.record import Record


@dataclasses.dataclass
class Drives:
    #: By address.
    in_slots: dict[str, Record]
    #: Those that have left their slots, by ``drive_id``.
    departed: dict[str, Record]
    paused: bool
    #: The changes that are to enter the history, in order.
    notes: list[tuple[Record, str]] = dataclasses.field(default_factory=list)

    def all(self) -> list[Record]:
        return [*self.in_slots.values(), *self.departed.values()]

    def of_server(self, server_uuid: str, address: str) -> Record | None:
        """Return the drive that a server was given in that slot, wherever it is."""
        there = self.in_slots.get(address)
        if there and there.belongs_to(server_uuid, address):
            return there
        return next((d for d in self.all() if d.belongs_to(server_uuid, address)), None)

    def put(self, record: Record, note: str | None = None) -> None:
        """Store a record in its slot."""
        self.in_slots[record.address] = record
        if note:
            self.notes.append((record, note))

    def update(self, record: Record, note: str | None = None) -> None:
        """Store a drive's record: in its slot if it is there, or else as departed."""
        there = self.in_slots.get(record.address)
        if there and there.drive_id == record.drive_id:
            self.put(record, note)
            return
        self.departed[record.drive_id] = record.changed(present=False)
        if note:
            self.notes.append((record, note))
