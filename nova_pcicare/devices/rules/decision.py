"""What happens next to a device, as a pure function of facts."""

from __future__ import annotations

import dataclasses
import enum
import math
from typing import Union

from nova_pcicare import text
from nova_pcicare.devices.rules import qualification
from nova_pcicare.devices.rules.facts import Domain, Facts, Server
from nova_pcicare.devices.rules.record import Record
from nova_pcicare.devices.rules.settings import Settings
from nova_pcicare.devices.rules.states import Cause, State

RELEASE = "'nova-pcicare device release'"
MIGRATION = "migration "
ABSENT = "it to be back on this host, with one_time_use in [pci] device_spec"


class Action(enum.Enum):
    ERASE = "erase it"
    INSPECT = "inspect it, and clean it if it needs that"
    IDENTIFY = "read its serial number"
    REHEARSE = "find out what would be done with it"
    QUALIFY = "try each erase method on it"
    REAP = "run nova's clean-up of deleted instances"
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


Step = Union[Become, Wait, Act]


def decide(record: Record, facts: Facts, settings: Settings) -> Step:
    """Decide for a listed, managed device that no worker of ours has in hand."""
    step = _decide(record, facts, settings)
    if not settings.observe_only:
        return _while_waiting(record, facts, step) if isinstance(step, Wait) else step
    if not isinstance(step, Act):
        return step
    why = "observe_only to be switched off; we would"
    if step.reason:
        return Wait(f"{step.reason}; {why} {step.action.value}")
    if record.forecast:
        return Wait(f"{why} {record.forecast}", settled=True)
    return Act(Action.REHEARSE)


def attribute(record: Record, facts: Facts) -> Become | None:
    """A server that we found running made no claim that told us its project."""
    if record.state is not State.IN_USE or record.project_id:
        return None
    project_id = facts.server(record.server_uuid).project_id
    note = f"server {record.server_uuid} is of project {project_id}"
    return Become(record.changed(project_id=project_id), note) if project_id else None


def _while_waiting(record: Record, facts: Facts, wait: Wait) -> Step:
    """Record the host fault that keeps a guest from starting, for the alert."""
    fault = facts.probe_fault if facts.unidentified else None
    cause, why = (fault.cause, text.one_line(fault)) if fault else (None, None)
    if record.state is State.IN_USE and record.host_fault != cause:
        note = f"it cannot be identified: {why}" if why else "its host fault is over"
        return Become(record.changed(host_fault=cause, failure=why), note)
    return Act(Action.IDENTIFY) if _needs_probe(record, facts) else wait


def _needs_probe(record: Record, facts: Facts) -> bool:
    """Behind vfio-pci, a wrong drive may be back, and a hold follows only a serial."""
    nameless_hold = record.state is State.HELD and record.serial is None
    may_be_fixed = record.state is State.IN_USE and record.host_fault
    wanted = record.displaced or record.wrong_drive or nameless_hold or may_be_fixed
    if not (wanted and facts.unidentified):
        return False
    return facts.retry_in <= 0 and not (facts.domain and facts.domain.running)


def _decide(record: Record, facts: Facts, settings: Settings) -> Step:
    if record.state is State.CLEANING:
        return Become(record.moved(State.DIRTY), "its clean was interrupted")
    if qualification.stage(record) == qualification.RUNNING:
        waiting = qualification.at(record, qualification.WAITING)
        return Become(waiting, "its qualification was interrupted")
    if record.state is State.IN_USE and record.claimed_at is None:
        return _released(record, facts.server(record.server_uuid))
    if facts.claim and facts.claim == record.replacing:
        return _as_replacement(record, facts, settings)
    if facts.claim:
        return _while_claimed(record, facts, facts.claim)
    if record.displaced:
        return Wait(_hardware_trouble(record), settled=True)
    if record.state is State.QUARANTINED and not record.relearning:
        return Wait(f"{RELEASE}; it is quarantined: {record.failure}", settled=True)
    qualifying = qualification.is_pending(record) and not settings.observe_only
    if record.state is State.HELD and not (record.relearning or qualifying):
        return Wait(f"{RELEASE}; it is held: {record.hold}", settled=True)
    if facts.domain:
        return _under_domain(record, facts, facts.domain)
    if record.state is State.IN_USE:
        return _released(record, facts.server(record.server_uuid))
    if record.available:
        return Wait(None, settled=True)
    if facts.consumers:
        return Wait(f"the allocation of {', '.join(facts.consumers)} to be removed")
    return _when_idle(record, facts, settings)


def _hardware_trouble(record: Record) -> str | None:
    if record.wrong_drive:
        wanted = f"the right drive: {record.wrong_drive}"
        if record.state is State.QUARANTINED:
            return f"{wanted}. The drive there is quarantined: {record.failure}"
        return wanted
    if record.displaced:
        return (
            f"it to be put back in {record.claimed_at}, where server "
            f"{record.server_uuid} expects it"
        )
    if record.doubt:
        return f"its drive to be identified: {record.doubt}"
    return None if record.present else ABSENT


def _as_replacement(record: Record, facts: Facts, settings: Settings) -> Step:
    """The one erase under a claim. Its server cannot start until that has ended."""
    domain = facts.domain
    if domain and (domain.running or domain.uuid != record.replacing):
        return Wait(f"libvirt domain {domain.name} ({domain.uuid}) to be stopped")
    return _when_idle(record, facts, settings)


def _when_idle(record: Record, facts: Facts, settings: Settings) -> Step:
    if record.doubt or not record.present:
        return Wait(_hardware_trouble(record), settled=True)
    if record.retired and record.state is State.CLEAN and not record.inspect:
        return Wait(f"its removal; it is erased, and retired as {record.retired}", True)
    if record.given_back:
        return _given_back(record, facts, record.given_back)
    if facts.has_writer:
        return Wait("the processes of an earlier clean to end")
    if record.trust:
        note = f"trusted without a clean: {record.trust}"
        return Become(record.cleaned(inspect=None), note)
    if record.state is State.DIRTY and record.cause and not record.skip_delay:
        delay = settings.delay_for(record)
        if facts.delay_served < delay:
            return _delayed(record, facts, record.cause, delay)
    if facts.retry_in > 0:
        return Wait(
            f"a retry, after this failure: {record.failure}", at_most=facts.retry_in
        )
    qualifying = qualification.is_pending(record) and not record.relearning
    if record.inspect and not qualifying:
        return Act(Action.INSPECT)
    if facts.paused:
        return Wait("'nova-pcicare resume'; erasing is paused", settled=True)
    return Act(Action.QUALIFY if qualifying else Action.ERASE)


def _given_back(record: Record, facts: Facts, limit: int) -> Step:
    if facts.delay_served >= limit:
        over = record.changed(given_back=None, skip_delay=True)
        return Become(over, f"project {record.project_id} did not take it in time")
    if record.inspect and facts.retry_in <= 0:
        return Act(Action.INSPECT)
    return Wait(
        f"the next server of project {record.project_id}, for up to {limit} s",
        settled=not record.inspect,
        at_most=limit - facts.delay_served,
    )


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
    cause = record.cause or server.cause
    # One that lives on, and did not move, was rescheduled.
    never_ran = not server.launched or (cause is Cause.DELETE and not server.gone)
    released = record.moved(
        State.DIRTY,
        cause=cause,
        given_back=record.given_back if never_ran else None,
        project_id=record.project_id or server.project_id,
        drop_claim=False,
        failure=None,
        host_fault=None,
    )
    return Become(released, f"server {record.server_uuid} left ({cause.value})")


def _under_domain(record: Record, facts: Facts, domain: Domain) -> Step:
    # A domain names a slot. That does not make the data in the slot its own.
    note = f"libvirt domain {domain.name} has it attached"
    if record.available:
        return Become(record.taken(domain.uuid), note)
    if qualification.is_pending(record):
        return Become(record.changed(qualification=None, checkpoint=None), note)
    if record.state is State.CLEAN or record.checkpoint or record.trust:
        # A quarantine comes this far only for a relearn, and must not end by it.
        state = record.state if record.state is State.QUARANTINED else State.DIRTY
        return Become(record.moved(state, checkpoint=None, trust=None), note)
    server = facts.server(domain.uuid)
    left = record.belongs_to(domain.uuid, record.address) and not facts.claim
    if left and record.cause is None and server.cause is not Cause.DELETE:
        note = (
            f"server {domain.uuid} left ({server.cause.value}), but its domain remains"
        )
        return Become(record.changed(cause=server.cause), note)
    reason = f"libvirt domain {domain.name} ({domain.uuid}) to be undefined"
    return Act(Action.REAP, reason) if server.reapable else Wait(reason)


def _while_claimed(record: Record, facts: Facts, claim: str) -> Step:
    built_here = record.after_migration == 0
    if claim in facts.consumers and (facts.domain or built_here):
        # Until its domain is there, a build may still fail without a word to us.
        return Wait(_hardware_trouble(record), settled=facts.domain is not None)
    server = facts.server(claim)
    if facts.consumers and server.move_died and not server.lives_here:
        return Wait(
            f"the allocation that migration {server.moving} of server {claim} left "
            "when it died. Delete the server, or run 'openstack resource provider "
            f"allocation unset --provider {record.provider_uuid} {facts.consumers[0]}'"
        )
    if server.moving and not server.move_died:
        return Wait(
            _hardware_trouble(record)
            or f"{MIGRATION}{server.moving} of server {claim} to end"
        )
    if facts.consumers:
        return Wait(_hardware_trouble(record), settled=facts.domain is not None)
    return _without_allocation(record, facts, claim, server)


def _without_allocation(
    record: Record, facts: Facts, claim: str, server: Server
) -> Step:
    """Nova keeps some claims until its periodic task, and a failed move's for good."""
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
        return Wait(f"server {claim}, which has a claim but no allocation, to leave")
    return drop
