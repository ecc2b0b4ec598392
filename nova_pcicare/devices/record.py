"""What the ledger knows of one device."""

import dataclasses
import enum
import json
import time
from typing import Any

from nova_pcicare.devices import states
from nova_pcicare.devices.states import Cause, State


class Look(str, enum.Enum):
    """Why a device is to be inspected."""

    #: We have not seen what is on it, so a signature holds it.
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
    #: False while nova does not list it as a one-time-use device of this host.
    present: bool = True
    cleaner: str | None = None
    waiting_for: str | None = None
    failed_migration: str | None = None

    serial: str | None = None
    baseline: dict[str, Any] | None = None
    traits: tuple[str, ...] = ()
    #: No tenant can have changed its layout.
    pristine: bool = False
    look: Look | None = None

    provider_uuid: str | None = None
    #: The provider's generation when we last saw it. Every use raises it.
    generation: int | None = None
    #: We left it at reserved 0, so a reservation found on it is someone else's.
    offered: bool = False

    #: The present or last tenant.
    server_uuid: str | None = None
    project_id: str | None = None
    cause: Cause | None = None
    delay_served: float = 0

    attempts: int = 0
    failure: str | None = None
    checkpoint: dict[str, Any] | None = None
    progress: float | None = None

    # What operators have asked for. The first two carry their reason.
    hold: str | None = None
    trust: str | None = None
    #: The hold was asked for by name, rather than being our own caution.
    hold_requested: bool = False
    skip_delay: bool = False
    drop_claim: bool = False

    @property
    def available(self) -> bool:
        """May a new guest have it?"""
        return self.state is State.CLEAN and self.present and self.look is None

    @property
    def relearning(self) -> bool:
        return self.look is Look.LAYOUT

    def changed(self, **fields: Any) -> "Record":
        return dataclasses.replace(self, **fields)

    def moved(self, state: State, **fields: Any) -> "Record":
        """Return the record in another state. A hold catches it on the way."""
        if fields.get("hold", self.hold) and state in (State.CLEAN, State.DIRTY):
            state = State.HELD
        if not states.may_follow(self.state, state):
            raise ValueError(
                f"{self.address} cannot go from {self.state.value} to {state.value}"
            )
        since = self.since if state is self.state else time.time()
        fresh = {"since": since, **dict.fromkeys(_OF_THE_MOMENT)}
        return self.changed(state=state, **(fresh | fields))

    def taken(self, server_uuid: str | None, project_id: str | None = None) -> "Record":
        """Return the record in use, without what was true of earlier data."""
        if project_id is None and server_uuid == self.server_uuid:
            project_id = self.project_id
        return self.moved(
            State.IN_USE,
            server_uuid=server_uuid,
            project_id=project_id,
            pristine=False,
            look=None,
            offered=False,
            **_NO_PENDING_CLEAN,
        )

    def cleaned(self, **fields: Any) -> "Record":
        return self.moved(State.CLEAN, **(_NO_PENDING_CLEAN | fields))

    def to_json(self) -> str:
        return json.dumps(vars(self))

    @classmethod
    def from_json(cls, text: str) -> "Record":
        fields = json.loads(text)
        fields["state"] = State(fields["state"])
        fields["traits"] = tuple(fields["traits"])
        fields["cause"] = fields["cause"] and Cause(fields["cause"])
        fields["look"] = fields["look"] and Look(fields["look"])
        return cls(**fields)


_OF_THE_MOMENT = ("waiting_for", "failed_migration", "progress")
_NO_PENDING_CLEAN: dict[str, Any] = {
    "cause": None,
    "delay_served": 0,
    "attempts": 0,
    "failure": None,
    "checkpoint": None,
    "trust": None,
    "skip_delay": False,
    "drop_claim": False,
}
