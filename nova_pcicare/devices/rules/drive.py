"""What the ledger knows of a drive. ``lifecycle`` has the changes of its state."""

from __future__ import annotations

import dataclasses
import enum
from typing import Any
import uuid

from nova_pcicare.devices.rules import states
from nova_pcicare.devices.rules.contents import Contents, Gap, Seal, Unknown
from nova_pcicare.devices.rules.slot import Slot
from nova_pcicare.devices.rules.states import Cause, State

_NOTHING_YET = Unknown("no drive has been seen here", has_data=False)
_UNSEALED = Seal()


class Inspect(str, enum.Enum):
    """Why a drive is to be inspected."""

    #: We have not seen what is on it, so any data on it holds it.
    FIRST = "first"
    #: An operator wants its present layout to be its baseline.
    LAYOUT = "layout"


class Stage(str, enum.Enum):
    WAITING = "waiting"
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"


@dataclasses.dataclass(frozen=True)
class Sighting:
    """When the drive was last told apart from others, by ``Presence.insertion``."""

    insertion: str | None = None
    #: The serial number was read from it, and not only reported by a clean.
    identified: bool = False
    #: Why what is in the slot may be another drive, and in which insertion.
    doubt: str | None = None
    doubted_in: str | None = None
    #: An insertion in which a start or a clean has settled its contents.
    settled_in: str | None = None
    #: It has since been seen to be off the host, and not just in another slot.
    missed: bool = False
    #: Read under its guest, and used until the drive's own serial number is known.
    pcie_serial: str | None = None


@dataclasses.dataclass(frozen=True)
class Hold:
    reason: str
    #: It was asked for by name, rather than being our own caution.
    requested: bool = False


@dataclasses.dataclass(frozen=True)
class GiveBack:
    #: For which the drive is kept, unerased, for its project's next server.
    seconds: int


@dataclasses.dataclass(frozen=True)
class Retirement:
    fate: str
    #: It was retired while it was away with its data.
    written_off: bool = False


@dataclasses.dataclass(frozen=True)
class Qualification:
    id: str
    methods: tuple[str, ...]
    recreate: bool
    stage: Stage = Stage.WAITING
    report: dict[str, Any] | None = None
    #: Why it failed.
    reason: str | None = None


@dataclasses.dataclass(frozen=True)
class Attempt:
    """How the work on the present contents has gone."""

    failures: int = 0
    failure: str | None = None
    #: The ``HostFault.cause``, if the failure was not the drive's.
    host_fault: str | None = None
    checkpoint: dict[str, Any] | None = None
    progress: float | None = None
    #: An erase or a qualification has begun, so the contents may be in part gone.
    began: bool = False


@dataclasses.dataclass(frozen=True)
class Copy:
    """The latest copy of its server's data, from this drive or to it."""

    #: The ``id`` of nova's migration.
    migration: int
    outgoing: bool
    #: Of the other drive.
    host: str
    serial: str | None = None
    progress: float | None = None
    seconds_left: int | None = None
    checked: bool = False

    @property
    def other_end(self) -> str:
        drive = f"drive {self.serial} of " if self.serial else ""
        return f"{'to' if self.outgoing else 'from'} {drive}{self.host}"


@dataclasses.dataclass(frozen=True)
class Orders:
    """What operators have asked for, until the reconciler has done it."""

    #: The reason to take it for clean without an erase.
    trust: str | None = None
    skip_delay: bool = False
    drop_claim: bool = False
    #: The server that is to get this drive in place of its own.
    replacing: str | None = None


@dataclasses.dataclass(frozen=True)
class Obstacle:
    """What ``waiting_for`` says, as values."""

    migration: str | None = None
    #: The migration whose claim ``device drop-claim`` would end.
    failed_migration: str | None = None
    #: What the dry run found would be done with the drive.
    forecast: str | None = None


@dataclasses.dataclass(frozen=True)
class Drive:
    #: Where it is, or was last seen.
    slot: Slot
    state: State = State.UNMANAGED
    #: Wall-clock time, for people. No decision reads it, since clocks jump.
    since: float = 0
    #: False while its slot is empty, or not a one-time-use device of this host.
    present: bool = True
    waiting_for: str | None = None
    obstacle: Obstacle = Obstacle()

    #: Ours, because serial numbers can be equal or missing.
    drive_id: str = dataclasses.field(default_factory=lambda: uuid.uuid4().hex)
    #: None if it was never read, and empty if the drive has none.
    serial: str | None = None
    sighting: Sighting = Sighting()
    baseline: dict[str, Any] | None = None
    traits: tuple[str, ...] = ()
    #: No tenant can have changed its layout.
    pristine: bool = False

    contents: Contents = _NOTHING_YET
    seal: Seal = _UNSEALED
    #: One that is yet to be judged, by the drive's identity and its seal.
    gap: Gap | None = None
    inspect: Inspect | None = None
    #: The slot by which its server has it, until the claim there ends.
    claimed_at: str | None = None
    delay_served: float = 0
    attempt: Attempt = Attempt()
    copy: Copy | None = None

    orders: Orders = Orders()
    hold: Hold | None = None
    give_back: GiveBack | None = None
    retirement: Retirement | None = None
    qualification: Qualification | None = None

    @property
    def address(self) -> str:
        return self.slot.address

    @property
    def name(self) -> str:
        return f"drive {self.serial}" if self.serial else "a drive of unknown serial"

    @property
    def server_uuid(self) -> str | None:
        """Its present or last tenant."""
        return self.contents.tenant.server_uuid if self.contents.tenant else None

    @property
    def project_id(self) -> str | None:
        return self.contents.tenant.project_id if self.contents.tenant else None

    @property
    def cause(self) -> Cause | None:
        return self.contents.tenant.cause if self.contents.tenant else None

    @property
    def has_only_copy(self) -> bool:
        living = self.cause not in (None, Cause.DELETE)
        return bool(living and self.contents.tenant and self.contents.tenant.only_copy)

    @property
    def held_on_request(self) -> bool:
        return bool(self.hold and self.hold.requested)

    @property
    def written_off(self) -> bool:
        return bool(self.retirement and self.retirement.written_off)

    @property
    def exposed(self) -> bool:
        """Must a gap be judged before anything rests on its contents?"""
        return bool(self.gap and self.gap.exposure)

    @property
    def verified(self) -> bool:
        """Is it in its slot, with nothing left to check about it?"""
        unsure = self.exposed or self.inspect or self.sighting.doubt
        return self.present and not (unsure or self.slot.other_claim)

    @property
    def available(self) -> bool:
        """May any new guest have it?"""
        clean = self.state is State.CLEAN and not self.contents.has_data
        return clean and self.verified and not self.retirement

    @property
    def may_have_data(self) -> bool:
        return self.contents.has_data or bool(self.gap and self.gap.wanted)

    @property
    def unaccounted(self) -> bool:
        """Has it left with data that someone must answer for?"""
        ours = self.state is not State.UNMANAGED and not self.written_off
        return ours and self.may_have_data and not self.present

    @property
    def status(self) -> str:
        """The state as operators see it."""
        gone = not (self.present or self.may_have_data)
        if self.retirement and (self.written_off or gone or self.state is State.CLEAN):
            return states.RETIRED
        given_back = self.give_back and self.state is State.DIRTY
        return states.GIVEN_BACK if given_back else self.state.value

    @property
    def displaced(self) -> bool:
        """Is a server waiting for it in another slot?"""
        return self.claimed_at not in (None, self.address)

    def belongs_to(self, server_uuid: str | None, address: str) -> bool:
        return (self.server_uuid, self.claimed_at) == (server_uuid, address)


@dataclasses.dataclass(frozen=True)
class Become:
    """A drive as it is to be stored, and the line for its history."""

    drive: Drive
    note: str


@dataclasses.dataclass
class Drives:
    """All of a host's drives in memory, for rules that move them between slots."""

    #: By address.
    in_slots: dict[str, Drive]
    #: Those that have left their slots, by ``drive_id``.
    departed: dict[str, Drive]
    paused: bool
    #: Placement's traits for held drives that the ledger has yet to meet.
    awaited: frozenset[str] = frozenset()
    #: The changes that are to enter the history, in order.
    notes: list[tuple[Drive, str]] = dataclasses.field(default_factory=list)

    def all(self) -> list[Drive]:
        return [*self.in_slots.values(), *self.departed.values()]

    def of_server(self, server_uuid: str, address: str) -> Drive | None:
        """Return the drive that a server was given in that slot, wherever it is."""
        there = self.in_slots.get(address)
        if there and there.belongs_to(server_uuid, address):
            return there
        return next((d for d in self.all() if d.belongs_to(server_uuid, address)), None)

    def put(self, drive: Drive, note: str | None = None) -> None:
        """Store a drive in its slot."""
        self.in_slots[drive.address] = drive
        if note:
            self.notes.append((drive, note))

    def update(self, drive: Drive, note: str | None = None) -> None:
        """Store a drive: in its slot if it is there, or else as departed."""
        there = self.in_slots.get(drive.address)
        if there and there.drive_id == drive.drive_id:
            self.put(drive, note)
            return
        self.departed[drive.drive_id] = dataclasses.replace(drive, present=False)
        if note:
            self.notes.append((drive, note))
