"""The model with a second host, borrowed drives, reinstalls and left requests."""

import itertools
import math
import pathlib
import tempfile

from hypothesis import strategies as st

from nova_pcicare.devices import traits
from nova_pcicare.devices.left_requests import LeftRequest
from nova_pcicare.devices.rules.states import Cause
from testbed.model import limits, model, world
from testbed.model.model import SLOTS, event

BORROWER = "a database on another machine"


class Machine(model.Machine):
    """The second host has the real reconciler too, and the same judge."""

    def __init__(self):
        super().__init__()
        self._request_ids = (f"{n:032x}" for n in itertools.count())

    @event(
        slot=SLOTS,
        host_off=st.booleans(),
        use=st.sampled_from(["tenant", "tenant", "raw", "raw", "none"]),
        then=st.sampled_from(["start", "build", "nothing"]),
    )
    def lend(self, slot, host_off, use, then):
        """Carry a drive to the other host and back."""
        if not self._is_on_record(slot):
            return
        crash, self.world.steps_to_crash = self.world.steps_to_crash, None
        self.world.unreachable = set()
        drive = slot.plug(None)
        if not host_off:
            self.world.run(rounds=1)
        self._use_elsewhere(drive, use)
        slot.plug(drive)
        if host_off:
            limits.forget_loan(self.world, drive)
            self._reboot()
        self.world.run(rounds=3)
        self.world.steps_to_crash = crash
        if then == "start" and slot.claim and slot.domain in (None, slot.claim):
            self.world.start_again(slot)
        elif then == "build":
            self._build(slot, 3)

    def _use_elsewhere(self, drive, use):
        if use == "raw":
            drive.writes += 1
            self._keep_for_ever(drive, BORROWER)
        elif use == "tenant" and not drive.held:
            directory = pathlib.Path(tempfile.mkdtemp(dir=self.directory))
            other = world.World(directory, 1, ["its own"], name="host2")
            other.living, other.now = self.world.living, self.world.now
            (there,) = other.slots.values()
            other.run(rounds=1)
            there.plug(drive)
            other.run(rounds=6)
            if not there.provider.reserved:
                other.boot(there, server := next(self.servers))
                self._keep_for_ever(drive, server)

    def _keep_for_ever(self, drive, tenant):
        drive.tenant, drive.wanted_until, drive.given_back = tenant, math.inf, False
        self.world.living[tenant], drive.lent = None, True

    def _reboot(self):
        for slot in self.slots:
            slot.plug(slot.drive)
        self.world.start()

    @event(restored=st.booleans(), build_first=st.booleans())
    def reinstall(self, restored, build_first):
        """Its servers are evacuated, and nova and placement forget the host."""
        self.world.steps_to_crash = None
        if build_first and not self.world.unreachable:
            self._change_tenants_after_a_backup()
        for slot in self.slots:
            if slot.claim in self.world.living and slot.expected.tenant == slot.claim:
                self.world.causes[slot.claim] = Cause.EVACUATE
                slot.expected.wanted_until = self.world.now + model.EVACUATION_DELAY
            self._let_go(slot, set())
            slot.provider = slot.note = slot.replacement = None
        self.world.requests_left, self.world.unclaimed = [], {}
        self._lose_ledger(self.backup if restored else None)
        self._reboot()

    def _change_tenants_after_a_backup(self):
        for slot in self.slots:
            self._build(slot, 3)
        self._back_up()
        for slot in self.slots:
            self.world.living.pop(slot.claim, None)
            self._let_go(slot, set())
        self.world.run(rounds=4)
        for slot in self.slots:
            self._build(slot, 3)

    @event(slot=SLOTS, pause=st.booleans(), change=st.sampled_from(["", "swap", "out"]))
    def ask_while_it_is_down(self, slot, pause, change):
        """Nova deletes the provider of a slot that is empty or renumbered at a boot."""
        if not self._is_on_record(slot):
            return
        if not slot.provider:
            return
        self.world.steps_to_crash = None
        drive, name = slot.drive, None if pause else slot.drive.serial
        request = LeftRequest(next(self._request_ids), "admin", "evidence", name)
        self.world.requests_left.append(request)
        sign = traits.PAUSE_REQUESTED if pause else traits.HOLD_REQUESTED
        slot.write_provider(traits=slot.provider.traits | {sign})
        self.world.paused |= pause
        drive.held |= not pause
        self.world.unreachable = set()
        if change == "swap":
            first, second = self.slots
            first.plug(second.plug(first.drive))
        elif change == "out":
            slot.plug(None)
            self._reboot()
            slot.plug(drive)
        self._lose_providers(self.slots if change else ())
        self._reboot()
        self.world.run(rounds=4)
        # Part of this rule, or few runs would get to an erase that it must stop.
        for each in self.slots:
            self._build(each, 3)
            self._let_go(each, set())
        self.world.run(rounds=4)

    def _do_what_is_asked(self):
        for drive in self.drives:
            drive.wanted_until = 0
        super()._do_what_is_asked()
