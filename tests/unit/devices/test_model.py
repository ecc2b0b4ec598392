"""The three promises, under any order of events and a crash between any two steps."""

import contextlib
import functools
import itertools
import os
import pathlib
import shutil
import tempfile
from unittest import mock

import hypothesis
from hypothesis import stateful
from hypothesis import strategies as st
import testtools

from nova_pcicare import errors
from nova_pcicare.devices import accounting, gate, identity, requests
from nova_pcicare.devices.states import State
from tests.unit.devices import world

EXAMPLES = int(os.environ.get("PCICARE_MODEL_EXAMPLES", "120"))
#: Mostly no crash, or little would ever get done.
CRASHES = st.sampled_from([None] * 12 + list(range(12)))
SLOTS = st.integers(0, 1)
HOLDERS = st.sets(st.sampled_from(["domain", "claim", "allocation"]), max_size=2)
_IN_MEMORY = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None


def event(**strategies):
    """A rule in which the service may be killed, and then starts again."""

    def decorate(method):
        @functools.wraps(method)
        def happen(self, crash, **arguments):
            if "slot" in arguments:
                arguments["slot"] = list(self.world.slots.values())[arguments["slot"]]
            self.world.steps_to_crash = crash
            try:
                with contextlib.suppress(errors.PciCareError):
                    method(self, **arguments)
            except world.Crash:
                self.world.start()
            except world.LiveErase as error:
                raise AssertionError("never live") from error
            finally:
                self.world.steps_to_crash = None

        del happen.__wrapped__
        return stateful.rule(crash=CRASHES, **strategies)(happen)

    return decorate


class Machine(stateful.RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.directory = pathlib.Path(tempfile.mkdtemp(dir=_IN_MEMORY))
        self.world = world.World(self.directory, max_clean_attempts=2)
        self.world.run(rounds=3)
        self.servers = (f"server-{n}" for n in itertools.count())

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
        except gate.Refused:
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
    def define_late(self, slot):
        if slot.claim and not slot.domain:
            self.world.define(slot, slot.claim)

    @event(slot=SLOTS, kept=HOLDERS)
    def let_go(self, slot, kept):
        self._let_go(slot, kept)

    def _let_go(self, slot, kept):
        for holder in {"domain", "claim", "allocation"} - kept:
            setattr(slot, holder, None)

    @event(slot=SLOTS)
    def delete_locally(self, slot):
        self.world.living.pop(slot.allocation, None)
        slot.allocation = None

    @event(passes=st.integers(1, 3), seconds=st.sampled_from([0, 1, 100]))
    def reconcile(self, passes, seconds):
        self.world.now += seconds
        for _ in range(passes):
            self.world.service.schedule.wake_all()
            self.world.service.run_pass()

    @event(fails=st.sampled_from([False, False, True]))
    def work(self, fails):
        self.world.cleaner_fails = fails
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

    @event(slot=SLOTS, mishap=st.sampled_from(["provider", "ledger", "swap", "stock"]))
    def mishap(self, slot, mishap):
        slots = list(self.world.slots.values())
        idle = [s for s in slots if not (s.allocation or s.claim or s.domain)]
        if mishap == "ledger":
            self.world.service.ledger.path.unlink(missing_ok=True)
        elif mishap == "swap" and idle == slots:
            slots[0].drive, slots[1].drive = slots[1].drive, slots[0].drive
        elif mishap == "provider" and not slot.allocation:
            slot.provider = None
        elif mishap == "stock" and slot in idle and slot.provider:
            # Used while the plugin was off, and then unreserved without a clean.
            slot.drive.tenant = next(self.servers)
            slot.write_provider(reserved=False)
            self.world.start()

    @event(slot=SLOTS, verb=st.sampled_from(["hold", "release", "release", "clean"]))
    def operator(self, slot, verb):
        arguments = ["because"] if verb == "hold" else []
        if self.world.record(slot.address):
            ask = getattr(requests, verb)
            self.world.request(slot.address, lambda record: ask(record, *arguments))

    def teardown(self):
        try:
            self.assert_nothing_is_stranded()
        except world.LiveErase as error:
            raise AssertionError("never live") from error
        finally:
            shutil.rmtree(self.directory)

    def assert_nothing_is_stranded(self):
        model = self.world
        model.unreachable, model.cleaner_fails = set(), False
        # Leftover claims and domains are for the service to deal with.
        model.living.clear()
        for slot in model.slots.values():
            slot.allocation = None
        model.run(seconds=4000)
        for address in model.slots:
            record = model.record(address)
            if record.state in (State.HELD, State.QUARANTINED):
                assert "device release" in record.waiting_for, "never stranded"
                model.request(address, requests.release)
        model.run(rounds=4)
        for slot in model.slots.values():
            assert not slot.provider.reserved, "never stranded"
            assert slot.drive.tenant is None, "never dirty"


def explore(examples):
    stateful.run_state_machine_as_test(
        hypothesis.seed(20261225)(Machine),
        settings=hypothesis.settings(
            max_examples=examples,
            stateful_step_count=30,
            database=None,
            deadline=None,
            phases=[hypothesis.Phase.generate],
            report_multiple_bugs=False,
            suppress_health_check=list(hypothesis.HealthCheck),
        ),
    )


class ModelTest(testtools.TestCase):
    def test_the_promises_hold(self):
        explore(EXAMPLES)

    def test_the_model_sees_a_missing_guard(self):
        for owner, guard, answer, broken in (
            (gate.Gate, "_objection", None, "never dirty|never live"),
            (accounting, "touched_unseen", False, "never dirty"),
            (world.World, "domains", {}, "never live"),
            (world.World, "consumers", [], "never live"),
            (world.World, "drop_claim", None, "never stranded"),
            (identity, "follow", set(), "never"),
        ):
            with mock.patch.object(owner, guard, return_value=answer):
                error = self.assertRaises(AssertionError, explore, 1000)
            self.assertRegex(str(error), broken, guard)
