"""What the ledger knows of each drive, and of the slot where it was last seen."""

from __future__ import annotations

import dataclasses
import enum
import time
from typing import Any
import uuid

from nova_pcicare.devices.rules import states
from nova_pcicare.devices.rules.states import Cause, State


class Inspect(str, enum.Enum):
    """Why a device is to be inspected."""

    #: We have not seen what is on it, so any data on it holds it.
    FIRST = "first"
    #: It is clean if it is still the drive that we think it is.
    IDENTITY = "identity"
    #: An operator wants its present layout to be its baseline.
    LAYOUT = "layout"


@dataclasses.dataclass(frozen=True)
class Record:
    address: str
    state: State
    #: Wall-clock time, for people. No decision reads it, since clocks jump.
    since: float = 0
    #: False while the slot is empty, or not a one-time-use device of this host.
    present: bool = True
    cleaner: str | None = None
    resource_class: str | None = None
    waiting_for: str | None = None
    failed_migration: str | None = None

    #: What the dry run found would be done with it.
    forecast: str | None = None

    #: Ours, because serial numbers can be equal or missing.
    drive_id: str = dataclasses.field(default_factory=lambda: uuid.uuid4().hex)
    #: None if it was never read, and empty if the drive has none.
    serial: str | None = None
    #: The serial number was read from it, and not only reported by a clean.
    identified: bool = False
    #: The ``Presence.insertion`` in which it was last identified.
    insertion: str | None = None
    #: Why what is in the slot may be another drive, and in which insertion.
    doubt: str | None = None
    doubted_insertion: str | None = None
    #: Of what its last clean left on it, if that does not read as blank.
    fingerprint: str | None = None
    baseline: dict[str, Any] | None = None
    traits: tuple[str, ...] = ()
    #: No tenant can have changed its layout.
    pristine: bool = False
    inspect: Inspect | None = None

    provider_uuid: str | None = None
    #: The provider's generation when we last saw it. Every use raises it.
    generation: int | None = None
    #: We left it at reserved 0, so a reservation found on it is someone else's.
    offered: bool = False
    #: Those of our traits that we last saw on the provider.
    shown: tuple[str, ...] = ()
    #: The last few servers that claimed the slot.
    claimants: tuple[str, ...] = ()
    #: The server that claims the slot but has its data on another drive, and what
    #: to do about that.
    other_claim: str | None = None
    wrong_drive: str | None = None

    #: The present or last tenant.
    server_uuid: str | None = None
    project_id: str | None = None
    #: The slot by which that server has it, until its claim there ends.
    claimed_at: str | None = None
    #: The server's migrations up to this id came before it got this drive.
    after_migration: int | None = None
    cause: Cause | None = None
    delay_served: float = 0
    #: Since that server got it, no erase has begun and nobody else can have used it.
    intact: bool = False

    attempts: int = 0
    failure: str | None = None
    #: The ``HostFault.cause``, if the failure was not the drive's.
    host_fault: str | None = None
    checkpoint: dict[str, Any] | None = None
    progress: float | None = None

    # What operators have asked for. The first two carry their reason.
    hold: str | None = None
    trust: str | None = None
    #: The hold was asked for by name, rather than being our own caution.
    hold_requested: bool = False
    skip_delay: bool = False
    drop_claim: bool = False
    #: The server that is to get this drive in place of its own.
    replacing: str | None = None
    #: A request for ``device qualify``, and then its report.
    qualification: dict[str, Any] | None = None
    #: Seconds for which it is kept, unerased, for its project's next server. It
    #: stays set while that server has it, in case the build fails.
    given_back: int | None = None
    #: What becomes of a drive that is never to be offered again.
    retired: str | None = None
    #: It was retired while it was away with its data.
    written_off: bool = False

    @property
    def verified(self) -> bool:
        """Is it in its slot, with nothing left to check about it?"""
        return self.present and not (self.inspect or self.doubt or self.other_claim)

    @property
    def available(self) -> bool:
        """May any new guest have it?"""
        return self.state is State.CLEAN and self.verified and not self.retired

    @property
    def kept_for(self) -> str | None:
        """The project whose next server may have it unerased."""
        kept = self.given_back and self.state is State.DIRTY
        return self.project_id if kept else None

    @property
    def unaccounted(self) -> bool:
        """Has it left with data that someone must answer for?"""
        has_data = self.server_uuid or (self.hold and self.serial)
        cared_for = self.state not in (State.CLEAN, State.UNMANAGED)
        return bool(has_data and cared_for and not (self.present or self.written_off))

    @property
    def status(self) -> str:
        """The state as operators see it."""
        if self.retired and (self.written_off or self.state is State.CLEAN):
            return states.RETIRED
        return states.GIVEN_BACK if self.kept_for else self.state.value

    @property
    def displaced(self) -> bool:
        """Is a server waiting for it in another slot?"""
        return self.claimed_at not in (None, self.address)

    @property
    def anonymous(self) -> bool:
        """Is nothing known of the drive itself?"""
        return self.serial is None and self.server_uuid is None

    @property
    def name(self) -> str:
        return f"drive {self.serial}" if self.serial else "a drive of unknown serial"

    def belongs_to(self, server_uuid: str | None, address: str) -> bool:
        return (self.server_uuid, self.claimed_at) == (server_uuid, address)

    def in_slot_of(self, other: Record) -> Record:
        """Return this drive's record, with what is known of the other's slot."""
        return self.changed(**{name: getattr(other, name) for name in _OF_THE_SLOT})

    def without_drive(self) -> Record:
        """Return the record of this slot with a drive in it that we do not know."""
        return Record(self.address, State.UNMANAGED, time.time()).in_slot_of(self)

    @property
    def relearning(self) -> bool:
        return self.inspect is Inspect.LAYOUT

    def changed(self, **fields: Any) -> Record:
        if fields.items() <= vars(self).items():
            return self
        return Record(**(vars(self) | fields))

    def moved(self, state: State, **fields: Any) -> Record:
        """Return the record in another state. A hold catches it on the way."""
        if fields.get("hold", self.hold) and state in (State.CLEAN, State.DIRTY):
            state = State.HELD
        if not states.may_follow(self.state, state):
            raise ValueError(
                f"{self.address} cannot go from {self.state.value} to {state.value}"
            )
        since = self.since if state is self.state else time.time()
        fresh = {"since": since, **dict.fromkeys(_OF_THE_MOMENT)}
        if state is not State.HELD:
            fresh["qualification"] = None
        if state is not State.IN_USE:
            fresh["claimed_at"] = None
        if state in (State.HELD, State.QUARANTINED):
            fresh["replacing"] = None
        if state not in (State.DIRTY, State.IN_USE):
            fresh["given_back"] = None
        if state in (State.CLEANING, State.CLEAN, State.UNMANAGED):
            fresh["intact"] = False
        return self.changed(state=state, **(fresh | fields))

    def taken(
        self, server_uuid: str, project_id: str | None = None, **fields: Any
    ) -> Record:
        """Return the record in use, without what was true of earlier data."""
        if project_id is None and server_uuid == self.server_uuid:
            project_id = self.project_id
        in_use = {
            "server_uuid": server_uuid,
            "project_id": project_id,
            "claimed_at": self.address,
            "pristine": False,
            "offered": False,
            "intact": True,
            **dict.fromkeys(("inspect", "fingerprint", "replacing", "after_migration")),
        }
        return self.moved(State.IN_USE, **(_NO_PENDING_CLEAN | in_use | fields))

    def claimed_by(self, server_uuid: str) -> Record:
        """Return the record with that server as the latest to claim its slot."""
        earlier = [known for known in self.claimants if known != server_uuid]
        return self.changed(claimants=(*earlier[-_EARLIER_CLAIMANTS:], server_uuid))

    def cleaned(self, **fields: Any) -> Record:
        return self.moved(State.CLEAN, **(_NO_PENDING_CLEAN | fields))


@dataclasses.dataclass
class Drives:
    """All of a host's records in memory, for rules that move drives between slots."""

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


# Nova saves a claim after we do, so after a crash its row can be a claim behind.
_EARLIER_CLAIMANTS = 3
_OF_THE_SLOT = (
    *("address", "present", "cleaner", "provider_uuid", "generation", "offered"),
    *("shown", "claimants", "other_claim", "wrong_drive", "resource_class"),
)
_OF_THE_MOMENT = ("waiting_for", "failed_migration", "progress", "forecast")
_NO_PENDING_CLEAN: dict[str, Any] = {
    "cause": None,
    "delay_served": 0,
    "attempts": 0,
    "failure": None,
    "host_fault": None,
    "checkpoint": None,
    "trust": None,
    "skip_delay": False,
    "drop_claim": False,
    "given_back": None,
}
