"""The model with a second host, borrowed drives, reinstalls and left requests."""

import itertools
import math
import pathlib
import tempfile

from hypothesis import strategies as st

from nova_pcicare.devices import traits
from nova_pcicare.devices.left_requests import LeftRequest
from nova_pcicare.devices.rules.states import Cause
from testbed.model import model, world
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
        if self.twins or not (self._can_be_followed() and self._is_on_record(slot)):
            return
        crash, self.world.steps_to_crash = self.world.steps_to_crash, None
        self.world.unreachable = set()
        if host_off and not self._can_show_a_write(slot):
            use = "none"
        drive = slot.plug(None)
        if not host_off:
            self.world.run(rounds=1)
        self._use_elsewhere(drive, use)
        slot.plug(drive)
        if host_off:
            self._reboot()
        self.world.run(rounds=3)
        self.world.steps_to_crash = crash
        if then == "start" and slot.claim and slot.domain in (None, slot.claim):
            self.world.define(slot, slot.claim)
        elif then == "build":
            self._build(slot, 3)

    def _can_show_a_write(self, slot):
        """Data that was on it before looks the same, but for a seal that moves."""
        record = self.world.record(slot.address)
        empty = not (record.contents.has_data or record.attempt.began)
        return empty or (record.seal.can_tell and slot.drive.counts)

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
        self.world.living[tenant] = None

    def _reboot(self):
        for slot in self.slots:
            slot.plug(slot.drive)
        self.world.start()

    def _lose_ledger(self, backup):
        # Only the ledger knew that these had been out.
        for drive in self.drives:
            if drive.wanted_until == math.inf and drive.tenant != "the host":
                return
        super()._lose_ledger(backup)

    @event(restored=st.booleans(), build_first=st.booleans())
    def reinstall(self, restored, build_first):
        """Its servers are evacuated, and nova and placement forget the host."""
        if self.twins or not self._can_be_followed():
            return
        self.world.steps_to_crash = None
        if build_first and not self.world.unreachable:
            self._change_tenants_after_a_backup()
        for slot in self.slots:
            if slot.claim in self.world.living and slot.expected.tenant == slot.claim:
                self.world.causes[slot.claim] = Cause.EVACUATE
                slot.expected.wanted_until = self.world.now + model.EVACUATION_DELAY
            self._let_go(slot, set())
            slot.provider = slot.note = slot.replacement = None
        self.world.requests_left = []
        self.ledger.unlink(missing_ok=True)
        if restored:
            self.ledger.write_bytes(self.backup)
        # Decisions that were made since the backup went with the system disk.
        self.world.paused = False
        for drive in self.drives:
            drive.held = False
        self.forgetful = True
        self._reboot()

    def _change_tenants_after_a_backup(self):
        for slot in self.slots:
            self._build(slot, 3)
        self.backup = self.ledger.read_bytes()
        for slot in self.slots:
            self.world.living.pop(slot.claim, None)
            self._let_go(slot, set())
        self.world.run(rounds=4)
        for slot in self.slots:
            self._build(slot, 3)

    @event(slot=SLOTS, pause=st.booleans(), change=st.sampled_from(["", "swap", "out"]))
    def ask_while_it_is_down(self, slot, pause, change):
        """Nova deletes the provider of a slot that is empty or renumbered at a boot."""
        if self.twins or not (self._can_be_followed() and self._is_on_record(slot)):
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
        for each in self.slots if change else ():
            each.provider = each.provider if each.allocation else None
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
