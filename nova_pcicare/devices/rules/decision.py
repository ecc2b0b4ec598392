"""What happens next to a drive, as a pure function of facts."""

from __future__ import annotations

import dataclasses
from dataclasses import replace
import enum
import math
from typing import Union

from nova_pcicare import text
from nova_pcicare.devices.rules import gaps, give_back, lifecycle, qualification
from nova_pcicare.devices.rules.contents import Tenant
from nova_pcicare.devices.rules.drive import Become, Drive, Inspect, Stage
from nova_pcicare.devices.rules.facts import Domain, Facts, Server
from nova_pcicare.devices.rules.lifecycle import Change
from nova_pcicare.devices.rules.settings import Settings
from nova_pcicare.devices.rules.states import Cause, State

RELEASE = "'nova-pcicare device release'"
ABSENT = "it to be back on this host, with one_time_use in [pci] device_spec"


class Action(enum.Enum):
    ERASE = "erase it"
    INSPECT = "inspect it, and clean it if it needs that"
    IDENTIFY = "read its serial number"
    SEAL = "read its write counters"
    REHEARSE = "find out what would be done with it"
    QUALIFY = "try each erase method on it"
    REAP = "run nova's clean-up of deleted instances"
    DROP_CLAIM = "drop nova's claim"


@dataclasses.dataclass(frozen=True)
class Wait:
    reason: str | None
    #: Nothing is expected to change without a hook or an operator saying so.
    settled: bool = False
    at_most: float = math.inf
    #: The drive will lie idle for long, so it is worth a seal.
    at_rest: bool = False
    migration: str | None = None
    #: The migration whose claim ``device drop-claim`` would end.
    failed_migration: str | None = None


@dataclasses.dataclass(frozen=True)
class Act:
    action: Action
    reason: str | None = None


Step = Union[Become, Wait, Act]


def decide(drive: Drive, facts: Facts, settings: Settings) -> Step:
    """Decide for a listed, managed drive that no worker of ours has in hand."""
    step = _decide(drive, facts, settings)
    if not settings.observe_only:
        return _while_waiting(drive, facts, step) if isinstance(step, Wait) else step
    if not isinstance(step, Act):
        return step
    why = "observe_only to be switched off; we would"
    if step.reason:
        return Wait(f"{step.reason}; {why} {step.action.value}")
    if drive.obstacle.forecast:
        return Wait(f"{why} {drive.obstacle.forecast}", settled=True)
    return Act(Action.REHEARSE)


def attribute(drive: Drive, facts: Facts) -> Become | None:
    """A server that we found running made no claim that told us its project."""
    if drive.state is not State.IN_USE or drive.project_id:
        return None
    project_id = facts.server(drive.server_uuid).project_id
    note = f"server {drive.server_uuid} is of project {project_id}"
    attributed = lifecycle.with_project(drive, project_id)
    return Become(attributed, note) if project_id else None


def _decide(drive: Drive, facts: Facts, settings: Settings) -> Step:
    if drive.state is State.CLEANING:
        stopped = lifecycle.after(Change.STOP_ERASE, drive)
        return Become(stopped, "its clean was interrupted")
    if qualification.stage(drive) is Stage.RUNNING:
        waiting = qualification.at(drive, Stage.WAITING)
        return Become(waiting, "its qualification was interrupted")
    if drive.state is State.IN_USE and drive.claimed_at is None:
        if facts.awaits_its_claim(drive.server_uuid):
            return Wait(f"the claim of server {drive.server_uuid} to follow it here")
        return _left(drive, facts)
    if facts.claim and facts.claim == drive.orders.replacing:
        return _as_replacement(drive, facts, settings)
    if facts.claim:
        return _while_claimed(drive, facts, facts.claim)
    if drive.displaced:
        return Wait(_hardware_trouble(drive), settled=True)
    if why := _kept(drive, settings):
        return Wait(f"{RELEASE}; it is {why}", settled=True, at_rest=True)
    if facts.domain:
        return _under_domain(drive, facts, facts.domain)
    if drive.state is State.IN_USE:
        return _left(drive, facts)
    if drive.available and (settings.observe_only or not drive.gap):
        return Wait(None, settled=True)
    if facts.consumers:
        return Wait(f"the allocation of {', '.join(facts.consumers)} to be removed")
    return _when_idle(drive, facts, settings)


def _kept(drive: Drive, settings: Settings) -> str | None:
    qualifying = qualification.is_pending(drive) and not settings.observe_only
    if drive.inspect is Inspect.LAYOUT or qualifying:
        return None
    if drive.state is State.QUARANTINED:
        return f"quarantined: {drive.attempt.failure}"
    held = drive.hold if drive.state is State.HELD else None
    return f"held: {held.reason}" if held else None


def _when_idle(drive: Drive, facts: Facts, settings: Settings) -> Step:
    if drive.sighting.doubt or not drive.present:
        return Wait(_hardware_trouble(drive), settled=True)
    if facts.has_writer:
        return Wait("the processes of an earlier clean to end")
    failure = drive.attempt.failure
    retry = Wait(f"a retry, after this failure: {failure}", at_most=facts.retry_in)
    if drive.gap and drive.state in (State.CLEAN, State.DIRTY):
        return retry if facts.retry_in > 0 else Act(Action.SEAL)
    if drive.retirement and drive.state is State.CLEAN and not drive.inspect:
        fate = drive.retirement.fate
        return Wait(f"its removal; it is erased, and retired as {fate}", settled=True)
    if drive.give_back:
        return _given_back(drive, facts, drive.give_back.seconds)
    if reason := drive.orders.trust:
        note = f"trusted without a clean: {reason}"
        return Become(lifecycle.trusted(drive, reason), note)
    if drive.state is State.DIRTY and drive.cause and not drive.orders.skip_delay:
        delay = settings.delay_for(drive)
        if facts.delay_served < delay:
            return _delayed(drive, facts, drive.cause, delay)
    if facts.retry_in > 0:
        return retry
    qualifying = qualification.is_pending(drive) and drive.inspect is not Inspect.LAYOUT
    if drive.inspect and not qualifying:
        return Act(Action.INSPECT)
    if facts.paused:
        reason = "'nova-pcicare resume'; erasing is paused"
        return Wait(reason, settled=True, at_rest=True)
    return Act(Action.QUALIFY if qualifying else Action.ERASE)


def _while_waiting(drive: Drive, facts: Facts, wait: Wait) -> Step:
    """Use the time to keep the evidence about the drive up to date."""
    fault = facts.probe_fault if facts.unidentified else None
    cause, why = (fault.cause, text.one_line(fault)) if fault else (None, None)
    if drive.state is State.IN_USE and drive.attempt.host_fault != cause:
        note = f"it cannot be identified: {why}" if why else "its host fault is over"
        return Become(lifecycle.with_failure(drive, why, cause), note)
    if _needs_probe(drive, facts):
        return Act(Action.IDENTIFY)
    if drive.claimed_at == drive.address and drive.seal.current and _runs(facts):
        return Become(replace(drive, seal=drive.seal.broken()), "")
    unsealed = facts.counts_writes and not (drive.seal.current or drive.gap)
    if wait.at_rest and unsealed and drive.present and not drive.sighting.doubt:
        return wait if facts.domain or facts.has_writer else Act(Action.SEAL)
    return wait


def _needs_probe(drive: Drive, facts: Facts) -> bool:
    """Behind vfio-pci, a wrong drive may be back, and data follows only a serial."""
    if not facts.unidentified or facts.retry_in > 0:
        return False
    in_use = drive.state is State.IN_USE
    kept = drive.state is State.HELD or (in_use and facts.domain)
    nameless = drive.serial is None and kept
    may_be_fixed = in_use and drive.attempt.host_fault
    wanted = drive.displaced or drive.slot.wrong_drive or nameless or may_be_fixed
    return bool(wanted) and not _runs(facts)


def _runs(facts: Facts) -> bool:
    return bool(facts.domain and facts.domain.running)


def _hardware_trouble(drive: Drive) -> str | None:
    if drive.slot.wrong_drive:
        wanted = f"the right drive: {drive.slot.wrong_drive}"
        if drive.state is State.QUARANTINED:
            return f"{wanted}. The drive there is quarantined: {drive.attempt.failure}"
        return wanted
    if drive.displaced:
        return (
            f"server {drive.server_uuid} to follow it from {drive.claimed_at}, which "
            "it does once it is stopped and not being moved"
        )
    if drive.sighting.doubt:
        return f"its drive to be identified: {drive.sighting.doubt}"
    if not drive.present:
        return ABSENT
    unconfirmed = gaps.unconfirmed(drive)
    return unconfirmed and f"a confirmation: {unconfirmed}"


def _as_replacement(drive: Drive, facts: Facts, settings: Settings) -> Step:
    """The one erase under a claim. Its server cannot start until that has ended."""
    domain = facts.domain
    if domain and (domain.running or domain.uuid != drive.orders.replacing):
        return Wait(f"libvirt domain {domain.name} ({domain.uuid}) to be stopped")
    return _when_idle(drive, facts, settings)


def _given_back(drive: Drive, facts: Facts, limit: int) -> Step:
    if facts.delay_served >= limit:
        return give_back.expired(drive)
    return Wait(
        f"the next server of project {drive.project_id}, for up to {limit} s",
        settled=True,
        at_most=limit - facts.delay_served,
        at_rest=True,
    )


def _delayed(drive: Drive, facts: Facts, cause: Cause, delay: int) -> Step:
    if cause is not Cause.DELETE and facts.server(drive.server_uuid).gone:
        deleted = replace(lifecycle.with_cause(drive, Cause.DELETE), delay_served=0)
        return Become(deleted, "its server has been deleted")
    after = "a release of unknown cause" if cause is Cause.UNKNOWN else cause.value
    if drive.has_only_copy and cause is not Cause.EVACUATE:
        after += ", which left it with the only copy of its server's data,"
    return Wait(
        f"the erase_delay of {delay} s after {after} to pass, "
        "or 'nova-pcicare device clean'",
        at_most=delay - facts.delay_served,
        at_rest=True,
    )


def _left(drive: Drive, facts: Facts) -> Step:
    server = facts.server(drive.server_uuid)
    cause = drive.cause or server.cause
    if facts.guest_never_ran:
        drive = replace(drive, orders=replace(drive.orders, skip_delay=True))
    else:
        drive = replace(drive, give_back=give_back.after_build(drive, server, cause))
    if not _left_by_its_copy(drive, server, cause):
        drive = replace(drive, copy=None)
    missed = server.misses_storage if drive.slot.is_storage else server.misses_any
    if missed and not drive.copy and (tenant := drive.contents.tenant):
        drive = lifecycle.with_tenant(drive, replace(tenant, only_copy=True))
    left = lifecycle.left(lifecycle.with_project(drive, server.project_id), cause)
    return Become(left, f"server {drive.server_uuid} left ({cause.value})")


def _left_by_its_copy(drive: Drive, server: Server, cause: Cause) -> bool:
    """Has the data gone on to another drive, or was this a copy that was not used?"""
    if (copy := drive.copy) is None or cause is not Cause.MOVE:
        return False
    arrived = copy.migration in server.arrived
    return arrived and copy.checked if copy.outgoing else not arrived


def _under_domain(drive: Drive, facts: Facts, domain: Domain) -> Step:
    # A domain names a slot. That does not make the data in the slot its own.
    note = f"libvirt domain {domain.name} has it attached"
    if drive.available:
        return Become(lifecycle.claimed(drive, Tenant(domain.uuid)), note)
    unbound = replace(
        drive,
        attempt=replace(drive.attempt, checkpoint=None),
        orders=replace(drive.orders, trust=None),
        qualification=None if qualification.is_pending(drive) else drive.qualification,
    )
    if not drive.contents.has_data:
        unbound = lifecycle.distrusted(unbound, note)
    if unbound != drive:
        return Become(unbound, note)
    server = facts.server(domain.uuid)
    left = drive.belongs_to(domain.uuid, drive.address) and not facts.claim
    moved_away = server.cause is not Cause.DELETE and not server.lives_here
    if left and drive.cause is None and moved_away:
        note = (
            f"server {domain.uuid} left ({server.cause.value}), but its domain remains"
        )
        return Become(lifecycle.with_cause(drive, server.cause), note)
    reason = f"libvirt domain {domain.name} ({domain.uuid}) to be undefined"
    return Act(Action.REAP, reason) if server.reapable else Wait(reason)


def _while_claimed(drive: Drive, facts: Facts, claim: str) -> Step:
    tenant, trouble = drive.contents.tenant, _hardware_trouble(drive)
    built_here = tenant and tenant.after_migration == 0
    if claim in facts.consumers and (facts.domain or built_here):
        # Until its domain is there, a build may still fail without a word to us.
        return Wait(trouble, settled=facts.domain is not None)
    server = facts.server(claim)
    if facts.consumers and server.move_died and not server.lives_here:
        return Wait(
            f"the allocation that migration {server.moving} of server {claim} left "
            "when it died. Delete the server, or run 'openstack resource provider "
            f"allocation unset --provider {drive.slot.provider_uuid} "
            f"{facts.consumers[0]}'"
        )
    if server.moving and not (server.move_died or trouble):
        reason = f"migration {server.moving} of server {claim} to end"
        return Wait(reason, migration=server.moving)
    if facts.consumers or (server.moving and not server.move_died):
        return Wait(trouble, settled=not server.moving and facts.domain is not None)
    return _without_allocation(drive, facts, claim, server)


def _without_allocation(drive: Drive, facts: Facts, claim: str, server: Server) -> Step:
    """Nova keeps some claims until its periodic task, and a failed move's for good."""
    drop = Act(Action.DROP_CLAIM, f"nova's claim for server {claim} to end")
    if facts.domain and (server.lives_here or not server.failed_migration):
        return _under_domain(drive, facts, facts.domain)
    if drive.orders.drop_claim or drive.address in server.never_reached:
        return drop
    if server.failed_migration:
        return Wait(
            "'nova-pcicare device drop-claim' to end the claim of failed migration "
            f"{server.failed_migration} of server {claim}",
            failed_migration=server.failed_migration,
        )
    if server.lives_here:
        return Wait(f"server {claim}, which has a claim but no allocation, to leave")
    return drop
