"""Any order of events on one host, with a crash between any two steps."""

import contextlib
import dataclasses
import functools
import itertools
import math
import os
import pathlib
import shutil
import tempfile

import hypothesis
from hypothesis import stateful
from hypothesis import strategies as st

from nova_pcicare import errors
from nova_pcicare.cleaners import base
from nova_pcicare.devices import host, traits
from nova_pcicare.devices.rules import requests
from nova_pcicare.devices.rules.states import Cause, State
from testbed.model import auditor, limits, world

#: Mostly no crash, or little would ever get done.
CRASHES = st.sampled_from([None] * 12 + list(range(12)))
SLOTS = st.integers(0, 1)
HOLDERS = st.sets(st.sampled_from(["domain", "claim", "allocation"]), max_size=2)
EVACUATION_DELAY = 3000
_IN_MEMORY = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None


def event(**strategies):
    """A rule in which the service may be killed, and then starts again."""

    def decorate(method):
        @functools.wraps(method)
        def happen(self, crash, **arguments):
            Machine.steps += 1
            if "slot" in arguments:
                arguments["slot"] = self.slots[arguments["slot"]]
            self.world.steps_to_crash = crash
            try:
                with contextlib.suppress(errors.PciCareError):
                    method(self, **arguments)
            except world.Crash:
                self.auditor.nothing_went_wrong = False
                self.world.start()
            except world.LiveErase as error:
                raise AssertionError(f"never live: {error.args[0]}") from error
            finally:
                self.world.steps_to_crash = None
            self.auditor.after(method.__name__)

        del happen.__wrapped__
        return stateful.rule(crash=CRASHES, **strategies)(happen)

    return decorate


class Machine(stateful.RuleBasedStateMachine):
    steps = 0
    world = None

    @stateful.initialize(
        twins=st.sampled_from([False, False, True]),
        vfio=st.booleans(),
        counts=st.sampled_from([True, True, False]),
    )
    def install(self, twins, vfio, counts):
        self.directory = pathlib.Path(tempfile.mkdtemp(dir=_IN_MEMORY))
        self.world = world.World(
            self.directory,
            serials=["twin", "twin"] if twins else [],
            max_clean_attempts=2,
            erase_delay=[f"evacuate:{EVACUATION_DELAY}"],
        )
        for slot in self.world.slots.values():
            slot.drive.counts = counts
        self.world.run(rounds=3)
        self.twins, self.vfio = twins, vfio
        self.slots = list(self.world.slots.values())
        self.drives = [slot.drive for slot in self.slots]
        self.recorded_order = list(self.drives)
        self.world.after_losing_a_provider = functools.partial(
            limits.forget_decisions, self.world, self.drives
        )
        for drive in self.drives:
            drive.vfio = vfio
        self.servers = (f"server-{n}" for n in itertools.count())
        self.migrations = itertools.count(1)
        self.backup = self.ledger.read_bytes()
        self.auditor = auditor.Auditor(self)

    @property
    def ledger(self):
        return self.world.reconciler.ledger.path

    # Servers

    @event(slot=SLOTS, steps=st.sampled_from([3, 3, 3, 2, 1]))
    def build(self, slot, steps):
        self._build(slot, steps)

    def _build(self, slot, steps):
        if not slot.provider or slot.provider.reserved or slot.allocation or slot.claim:
            return
        server = next(self.servers)
        self.world.allocate(slot, server)
        try:
            if steps > 1:
                self.world.claim(slot, server)
                self.world.resource_update()
        except host.Refused:
            slot.allocation = None
            raise
        if steps > 2 and not slot.domain:
            self.world.define(slot, server)

    @event(slot=SLOTS, kept=HOLDERS, passes=st.integers(0, 3), unreserve=st.booleans())
    def turn_over(self, slot, kept, passes, unreserve):
        """The common story in one rule, or few runs would get to its end."""
        self._build(slot, 3)
        self._let_go(slot, kept)
        self.world.run(rounds=passes)
        if unreserve and slot.provider:
            slot.write_provider(reserved=False)
        self._build(slot, 3)

    @event(slot=SLOTS)
    def start_guest(self, slot):
        if slot.claim and slot.domain in (None, slot.claim):
            self.world.start_again(slot)

    @event(slot=SLOTS)
    def stop_guest(self, slot):
        if slot.claim and slot.domain == slot.claim:
            self.world.stop(slot)

    @event(slot=SLOTS, kept=HOLDERS)
    def let_go(self, slot, kept):
        self._let_go(slot, kept)

    def _let_go(self, slot, kept):
        for holder in {"domain", "claim", "allocation"} - kept:
            setattr(slot, holder, None)
        slot.running &= slot.domain is not None

    @event(slot=SLOTS)
    def delete_locally(self, slot):
        self.world.living.pop(slot.allocation, None)
        slot.allocation = None

    @event(slot=SLOTS, kept=HOLDERS, partition=st.booleans())
    def evacuate(self, slot, kept, partition):
        """After a partition, the service carries on and finds the guest still there."""
        if slot.claim in self.world.living and slot.claim not in self.world.causes:
            self.world.causes[slot.claim] = Cause.EVACUATE
            if slot.expected.tenant == slot.claim:
                slot.expected.wanted_until = self.world.now + EVACUATION_DELAY
            self._let_go(slot, kept if partition else set())
            if not partition:
                self.world.start()

    @event(slot=SLOTS, copied=st.booleans(), confirmed=st.booleans(), kept=HOLDERS)
    def migrate(self, slot, copied, confirmed, kept):
        """Its server keeps its data. Under stock nova it leaves without a copy."""
        server, migration = slot.claim, next(self.migrations)
        if server not in self.world.living or server in self.world.causes:
            return
        if slot.domain != server:
            return
        self.world.stop(slot)
        if copied:
            self.world.copy_away(slot, migration)
        if confirmed:
            self.world.causes[server] = Cause.MOVE
            self.world.migrated[server] = migration
            if not copied and slot.expected.tenant == server:
                slot.expected.wanted_until = self.world.now + EVACUATION_DELAY
            self._let_go(slot, kept)

    @event(slot=SLOTS)
    def move_here_and_die(self, slot):
        """The server is claimed here, and lives on at the move's source."""
        if not slot.claim:
            self._build(slot, 2)
            if slot.claim:
                self.world.causes[slot.claim] = Cause.MOVE
                self.world.dead_moves.add(slot.claim)

    # The service

    @event(passes=st.integers(1, 3), seconds=st.sampled_from([0, 1, 100]))
    def reconcile(self, passes, seconds):
        self.world.now += seconds
        for _ in range(passes):
            self.world.reconciler.schedule.wake_all()
            self.world.reconciler.run_pass()

    @event(error=st.sampled_from([None, None, None, "drive", "host"]))
    def work(self, error):
        self.world.cleaner_error = {
            "drive": base.CleanFailed("injected"),
            "host": base.HostFault("privsep", "injected"),
        }.get(error)
        while self.world.tasks:
            self.world.tasks.pop(0)()

    @event()
    def reconcile_and_work(self):
        self.world.run(seconds=100, rounds=4)

    @event(slot=SLOTS, reserved=st.sampled_from([False, False, True]))
    def outsider_sets_reserved(self, slot, reserved):
        if slot.provider:
            slot.write_provider(reserved=reserved)

    @event(
        service=st.sampled_from(
            [None] * 4 + ["placement", "placement's reply", "libvirt", "the conductor"]
        )
    )
    def outage(self, service):
        self.world.unreachable = {service} - {None}

    # Hardware

    @event(
        slot=SLOTS,
        change=st.sampled_from(["swap", "swap", "pull", "spare", "blank", "put back"]),
        reboot=st.booleans(),
        then_start=st.booleans(),
    )
    def technician(self, slot, change, reboot, then_start):
        """A swap over a reboot is also what a renumbering of the bus looks like."""
        if all(map(self._is_on_record, self.slots)):
            self.recorded_order = [each.drive for each in self.slots]
        if change == "swap":
            first, second = self.slots
            first.plug(second.plug(first.drive))
        elif change == "pull":
            slot.plug(None)
        elif change == "put back":
            self._put_back()
        else:
            slot.plug(None)
            slot.plug(self._spare(with_data=change == "spare"))
        if reboot:
            for each in self.slots:
                each.plug(each.drive)
            self.world.start()
        if then_start and slot.claim and slot.domain in (None, slot.claim):
            self.world.start_again(slot)

    def _spare(self, with_data):
        drive = world.Drive(f"spare-{len(self.drives)}", vfio=self.vfio)
        if with_data:
            drive.tenant, drive.wanted_until = "the host", math.inf
            self.world.living["the host"] = None
        self.drives.append(drive)
        return drive

    def _put_back(self):
        wanted = {slot: slot.expected for slot in self.slots if slot.claim}
        rest = [drive for drive in self.drives if drive not in wanted.values()]
        wanted |= {
            s: s.drive for s in self.slots if s not in wanted and s.drive in rest
        }
        spares = (drive for drive in rest if drive not in wanted.values())
        for slot in self.slots:
            drive = wanted.get(slot) or next(spares, None)
            if drive is not slot.drive:
                slot.plug(drive)

    @event(slot=SLOTS, mute=st.sampled_from([False, False, True]))
    def serial_becomes_unreadable(self, slot, mute):
        if slot.drive:
            slot.drive.mute = mute
            slot.drive.was_hidden |= mute
            limits.forget_roots_write(self.world, slot.drive)

    @event(slot=SLOTS)
    def root_writes_to_a_clean_drive(self, slot):
        idle = self._is_on_record(slot) and self.world.record(slot.address).available
        if idle and not (slot.claim or slot.domain):
            slot.drive.writes += 1
            slot.drive.tenant = limits.ROOT
            limits.forget_roots_write(self.world, slot.drive)

    # Records

    @event()
    def back_up(self):
        self._back_up()

    def _back_up(self):
        if self.ledger.exists():
            self.backup = self.ledger.read_bytes()

    @event(
        slot=SLOTS,
        mishap=st.sampled_from(["provider", "lost", "old", "rename", "stock"]),
        restart=st.booleans(),
    )
    def mishap(self, slot, mishap, restart):
        if mishap in ("lost", "old"):
            self._lose_ledger(self.backup if mishap == "old" else None)
        elif mishap == "provider":
            self._lose_providers([slot])
        elif mishap == "rename":
            self._rename()
        elif mishap == "stock":
            self._use_under_stock_nova(slot)
        if restart:
            self.world.start()

    @event(slot=SLOTS, old=st.booleans())
    def hold_and_lose_the_ledger(self, slot, old):
        """One rule, or few runs would get to the end of this story."""
        self._operator(slot, "hold")
        self.world.run(rounds=1)
        self._lose_ledger(self.backup if old else None)

    def _lose_ledger(self, backup):
        self.ledger.unlink(missing_ok=True)
        self.world.has_lost_a_ledger = True
        limits.forget_unstarted_claims(self.world)
        if backup:
            self.ledger.write_bytes(backup)
        limits.forget_decisions(self.world, self.drives)
        for drive in self.drives:
            limits.forget_loan(self.world, drive)
            limits.forget_roots_write(self.world, drive)

    def _lose_providers(self, slots):
        for slot in slots:
            slot.provider = slot.provider if slot.allocation else None
        limits.forget_decisions(self.world, self.drives)

    def _rename(self):
        """Nova lets a host be renamed only when it has no servers."""
        if any(slot.allocation or slot.claim or not slot.drive for slot in self.slots):
            return
        self.world.unclaimed = {}
        self._lose_providers(self.slots)
        for slot in self.slots:
            slot.note = None
        name = self.world.settings.host + "x"
        self.world.settings = dataclasses.replace(self.world.settings, host=name)
        self.world.start()

    def _use_under_stock_nova(self, slot):
        """The operator cleans a drive by hand, and its next tenant is evacuated."""
        in_use = slot.allocation or slot.claim or slot.domain
        if in_use or not (slot.provider and self._is_on_record(slot)):
            return
        drive = slot.drive
        if any(other.claim and other.expected is drive for other in self.slots):
            return
        if traits.MANAGED not in self.world.record(slot.address).slot.shown:
            return
        drive.tenant = server = next(self.servers)
        drive.writes += 1
        self.world.living[server] = server
        self.world.causes[server] = Cause.EVACUATE
        drive.wanted_until = self.world.now + EVACUATION_DELAY
        slot.write_provider(reserved=True)
        for each in self.slots:
            if each.provider:
                each.write_provider(traits=frozenset())
        limits.forget_unstarted_claims(self.world)
        limits.forget_decisions(self.world, self.drives)
        self.world.start()

    # The operator

    def _is_on_record(self, slot):
        """Does 'device show' describe the drive that is really in the slot?"""
        record = self.ledger.exists() and self.world.record(slot.address)
        if not (record and slot.drive and record.present and not record.sighting.doubt):
            return False
        here = self.world.presence(slot.address).insertion
        return (record.serial, record.sighting.insertion) == (slot.drive.serial, here)

    @event(
        slot=SLOTS,
        verb=st.sampled_from(["hold", "release", "unhold", "clean", "replace"]),
    )
    def operator(self, slot, verb):
        self._operator(slot, verb)

    def _operator(self, slot, verb):
        if not self._is_on_record(slot):
            return
        drive, ask = slot.drive, getattr(requests, verb)
        self.world.steps_to_crash = None
        record = self.world.record(slot.address)
        arguments = ["because"] if verb == "hold" else []
        self.world.request(slot.address, lambda record: ask(record, *arguments))
        drive.held = verb == "hold"
        if verb != "hold" and not (record.state is State.IN_USE and slot.claim):
            drive.wanted_until = 0
        if verb == "replace":
            slot.replacement = drive

    @event(paused=st.sampled_from([False, False, True]))
    def pause(self, paused):
        self.world.steps_to_crash = None
        self.world.pause(paused)

    @event()
    def release_all_precautions(self):
        self.world.steps_to_crash = None
        for slot in self.slots:
            record = self._is_on_record(slot) and self.world.record(slot.address)
            if record and record.state is State.HELD and not record.held_on_request:
                self.world.request(slot.address, requests.release)
                slot.drive.wanted_until = 0

    @event()
    def check_the_slots_and_confirm(self):
        if not self.twins:
            return
        self.world.steps_to_crash = None
        in_place = all(
            slot.drive is drive for slot, drive in zip(self.slots, self.recorded_order)
        )
        for slot in self.slots if in_place and len(self.drives) == 2 else ():
            if self.world.record(slot.address):
                self.world.request(slot.address, lambda r: requests.confirm(r, "seen"))

    def teardown(self):
        if self.world is None:
            return
        try:
            self.auditor.ask_everything()
            self.assert_nothing_is_stranded()
        except world.LiveErase as error:
            raise AssertionError(f"never live: {error.args[0]}") from error
        finally:
            shutil.rmtree(self.directory)

    def assert_nothing_is_stranded(self):
        """With every server gone, each drive comes back or says what to do."""
        model = self.world
        model.unreachable, model.cleaner_error = set(), None
        # Leftover claims and domains are for the service to deal with.
        model.living.clear()
        for drive in self.drives:
            drive.mute = False
        for slot in self.slots:
            slot.allocation = None
        model.run(rounds=1)
        for drive in self.drives:
            drive.held = False
        model.paused = False
        for slot in self.slots:
            if slot.drive is None:
                slot.plug(self._spare(with_data=False))
        # Root's write is noticed at the next start, of the service or of a guest.
        if not all(s.listed and s.drive.tenant != limits.ROOT for s in self.slots):
            model.start()
        for _ in range(12):
            model.run(seconds=4000, rounds=2)
            if not any(slot.provider.reserved for slot in self.slots):
                break
            self._do_what_is_asked()
        for slot in self.slots:
            assert not slot.provider.reserved, "never stranded"
            assert slot.drive.tenant is None, "never dirty"

    def _do_what_is_asked(self):
        for address in self.world.slots:
            waiting_for = self.world.record(address).waiting_for or ""
            if "device confirm" in waiting_for:
                self.world.request(address, lambda r: requests.confirm(r, "no data"))
            elif "device release" in waiting_for:
                self.world.request(address, requests.release)
            elif "resume" in waiting_for:
                self.world.pause(False)


def explore(examples, seed=20261225, steps=30, machine=Machine):
    stateful.run_state_machine_as_test(
        hypothesis.seed(seed)(machine),
        settings=hypothesis.settings(
            max_examples=examples,
            stateful_step_count=steps,
            database=None,
            deadline=None,
            phases=[hypothesis.Phase.generate],
            report_multiple_bugs=False,
            suppress_health_check=list(hypothesis.HealthCheck),
        ),
    )
