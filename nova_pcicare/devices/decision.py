"""What happens next to a device, as a pure function of facts."""

import dataclasses
import enum
import math
from typing import Protocol

from nova_pcicare.devices.host import Domain, Server
from nova_pcicare.devices.policy import Policy
from nova_pcicare.devices.record import Record
from nova_pcicare.devices.states import Cause, State

RELEASE = "'nova-pcicare device release'"


class Facts(Protocol):
    """Read on demand. One that cannot be read raises, and nothing is decided."""

    @property
    def claim(self) -> str | None: ...
    @property
    def domain(self) -> Domain | None: ...
    @property
    def consumers(self) -> list[str]: ...
    @property
    def has_writer(self) -> bool: ...
    @property
    def paused(self) -> bool: ...
    @property
    def delay_served(self) -> float: ...
    @property
    def retry_in(self) -> float: ...
    def server(self, uuid: str | None) -> Server: ...


class Action(enum.Enum):
    ERASE = "erase it"
    INSPECT = "inspect it, and clean it if it needs that"
    REAP = "have nova reap the guest"
    DROP_CLAIM = "drop nova's claim"


@dataclasses.dataclass(frozen=True)
class Become:
    record: Record
    note: str


@dataclasses.dataclass(frozen=True)
class Wait:
    reason: str | None
    #: Nothing is expected to change without a hook or an operator saying so.
    settled: bool = False
    at_most: float = math.inf
    #: The migration whose claim ``device release`` would drop.
    failed_migration: str | None = None


@dataclasses.dataclass(frozen=True)
class Act:
    action: Action
    reason: str | None = None


Step = Become | Wait | Act


def decide(record: Record, facts: Facts, policy: Policy) -> Step:
    """Decide for a present, managed device that no worker of ours has in hand."""
    step = _decide(record, facts, policy)
    if isinstance(step, Act) and policy.observe_only:
        why = f"observe_only to be switched off; we would {step.action.value}"
        return Wait(f"{step.reason}; {why}") if step.reason else Wait(why, settled=True)
    return step


def _decide(record: Record, facts: Facts, policy: Policy) -> Step:
    if record.state is State.CLEANING:
        return Become(record.moved(State.DIRTY), "its clean was cut short")
    if facts.claim:
        return _while_claimed(record, facts, facts.claim)
    if record.state is State.QUARANTINED:
        return Wait(f"{RELEASE}; it is quarantined: {record.failure}", settled=True)
    if record.state is State.HELD and not record.relearning:
        return Wait(f"{RELEASE}; it is held: {record.hold}", settled=True)
    if facts.domain:
        return _under_domain(record, facts, facts.domain)
    if record.state is State.IN_USE:
        return _released(record, facts.server(record.server_uuid))
    if record.available:
        return Wait(None, settled=True)
    if facts.consumers:
        return Wait(f"the allocation of {', '.join(facts.consumers)} to be removed")
    if facts.has_writer:
        return Wait("the processes of an earlier clean to end")
    return _when_idle(record, facts, policy)


def _when_idle(record: Record, facts: Facts, policy: Policy) -> Step:
    if record.trust:
        note = f"trusted without a clean: {record.trust}"
        return Become(record.cleaned(look=None), note)
    if record.state is State.DIRTY and record.cause and not record.skip_delay:
        delay = policy.delay_for(record.cause)
        if facts.delay_served < delay:
            return _delayed(record, facts, record.cause, delay)
    if facts.retry_in > 0:
        return Wait(f"another try, after: {record.failure}", at_most=facts.retry_in)
    if record.look:
        return Act(Action.INSPECT)
    if facts.paused:
        return Wait("'nova-pcicare resume'; erasing is paused", settled=True)
    return Act(Action.ERASE)


def _delayed(record: Record, facts: Facts, cause: Cause, delay: int) -> Step:
    if cause is not Cause.DELETE and facts.server(record.server_uuid).gone:
        deleted = record.changed(cause=Cause.DELETE, delay_served=0)
        return Become(deleted, "its server has been deleted")
    return Wait(
        f"the erase_delay of {delay} s after {cause.value} to pass, "
        "or 'nova-pcicare device clean'",
        at_most=delay - facts.delay_served,
    )


def _released(record: Record, server: Server) -> Step:
    released = record.moved(
        State.DIRTY,
        cause=server.cause,
        project_id=record.project_id or server.project_id,
        drop_claim=False,
    )
    return Become(released, f"server {record.server_uuid} left ({server.cause.value})")


def _under_domain(record: Record, facts: Facts, domain: Domain) -> Step:
    if record.state is not State.IN_USE:
        return Become(record.taken(domain.uuid), f"domain {domain.name} names it")
    reason = f"libvirt domain {domain.name} ({domain.uuid}) to be undefined"
    reapable = facts.server(domain.uuid).reapable
    return Act(Action.REAP, reason) if reapable else Wait(reason)


def _while_claimed(record: Record, facts: Facts, claim: str) -> Step:
    if facts.consumers:
        # Until its domain is there, a move may still fail without a word to us.
        return Wait(None, settled=facts.domain is not None)
    # Nova can keep a claim that nothing backs, some until its periodic task and
    # those of a failed move for good.
    server = facts.server(claim)
    if server.moving:
        return Wait(f"the migration of server {claim} to end")
    drop = Act(Action.DROP_CLAIM, f"nova's claim for server {claim} to end")
    if facts.domain and (server.lives_here or not server.failed_migration):
        return _under_domain(record, facts, facts.domain)
    if record.drop_claim or record.address in server.never_reached:
        return drop
    if server.failed_migration:
        return Wait(
            f"{RELEASE} to drop the claim of failed migration "
            f"{server.failed_migration} of server {claim}",
            failed_migration=server.failed_migration,
        )
    if server.lives_here:
        return Wait(f"server {claim}, which has it without an allocation, to leave")
    return drop
