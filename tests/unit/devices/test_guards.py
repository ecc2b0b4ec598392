"""The model's judge sees the loss of each guard, in a story that needs it."""

import shutil
from unittest import mock

import ddt
import testtools

from nova_pcicare.devices.reconciler import tasks
from nova_pcicare.devices.reconciler.claim_check import ClaimCheck
from nova_pcicare.devices.reconciler.sealer import Sealer
from nova_pcicare.devices.reconciler.start_check import StartCheck
from nova_pcicare.devices.rules import decision, gaps, identity, reservations
from testbed.model import model, world

DIRTY, LIVE = "never dirty", "never live"
NO_CRASH = None


def swap_while_stopped(machine):
    for slot in 0, 1:
        machine.build(NO_CRASH, slot=slot, steps=3)
        machine.stop_guest(NO_CRASH, slot=slot)
    machine.technician(NO_CRASH, slot=0, change="swap", reboot=True, then_start=True)


def replace_while_stopped(machine):
    machine.build(NO_CRASH, slot=0, steps=3)
    machine.stop_guest(NO_CRASH, slot=0)
    machine.technician(NO_CRASH, slot=0, change="spare", reboot=True, then_start=True)


def die_between_two_slots(machine):
    machine.build(NO_CRASH, slot=0, steps=3)
    machine.technician(NO_CRASH, slot=0, change="swap", reboot=True, then_start=False)
    while not machine.world.unclaimed:
        machine.world.relocate = die_after_freeing(machine.world)
        machine.reconcile(NO_CRASH, passes=1, seconds=1)
    machine.let_go(NO_CRASH, slot=1, kept=set())
    for _ in range(2):
        machine.reconcile_and_work(NO_CRASH)
        machine.world.now += 10**5


def die_after_freeing(host):
    def relocate(moves):
        del host.relocate
        host.steps_to_crash = 3
        host.relocate(moves)

    return relocate


def write_as_root(machine):
    machine.root_writes_to_a_clean_drive(NO_CRASH, slot=0)
    machine.build(NO_CRASH, slot=0, steps=3)


def unreserve_dirty(machine):
    machine.turn_over(NO_CRASH, slot=0, kept=set(), passes=0, unreserve=True)


def leave(*kept):
    def story(machine):
        machine.build(NO_CRASH, slot=0, steps=3)
        machine.let_go(NO_CRASH, slot=0, kept=set(kept))
        machine.reconcile_and_work(NO_CRASH)

    return story


def borrow_clean(machine):
    drive = machine.slots[0].plug(None)
    machine.reconcile_and_work(NO_CRASH)
    drive.tenant, drive.writes = "a borrower", drive.writes + 1
    machine.slots[0].plug(drive)
    machine.reconcile_and_work(NO_CRASH)
    machine.build(NO_CRASH, slot=0, steps=3)


def swap_before_erase(machine):
    machine.build(NO_CRASH, slot=1, steps=3)
    machine.build(NO_CRASH, slot=0, steps=3)
    machine.let_go(NO_CRASH, slot=0, kept=set())
    machine.reconcile(NO_CRASH, passes=3, seconds=1)
    machine.technician(NO_CRASH, slot=0, change="swap", reboot=False, then_start=False)
    machine.work(NO_CRASH, error=None)


def lose_ledger_of_held(machine):
    machine.build(NO_CRASH, slot=0, steps=3)
    machine.hold_and_lose_the_ledger(NO_CRASH, slot=0, old=False)
    machine.reconcile_and_work(NO_CRASH)
    machine.let_go(NO_CRASH, slot=0, kept=set())
    machine.reconcile_and_work(NO_CRASH)
    machine.release_all_precautions(NO_CRASH)
    machine.reconcile_and_work(NO_CRASH)


def leave_after_a_reverted_copy(machine):
    machine.build(NO_CRASH, slot=0, steps=3)
    machine.migrate(NO_CRASH, slot=0, copied=True, confirmed=False, kept=set())
    machine.start_guest(NO_CRASH, slot=0)
    machine.migrate(NO_CRASH, slot=0, copied=False, confirmed=True, kept=set())
    machine.reconcile_and_work(NO_CRASH)


#: Each guard, what stands in for it, its story and the promise that then breaks.
GUARDS = (
    (ClaimCheck, "_objection", None, unreserve_dirty, DIRTY),
    (gaps, "is_unchanged", True, borrow_clean, DIRTY),
    (world.World, "domains", {}, leave("domain"), LIVE),
    (world.World, "consumers", [], leave("allocation"), LIVE),
    (world.World, "drop_claim", None, leave("claim"), "never stranded"),
    (identity, "follow", identity.Changes(), swap_while_stopped, "never"),
    (StartCheck, "require", None, replace_while_stopped, DIRTY),
    (Sealer, "before_start", None, write_as_root, DIRTY),
    (world.World, "lacks_a_device", False, die_between_two_slots, "on its way"),
    (tasks.Task, "_require_same_drive", identity.Reading(), swap_before_erase, LIVE),
    (decision, "_left_by_its_copy", True, leave_after_a_reverted_copy, "never lost"),
    (reservations, "hold_from_traits", None, lose_ledger_of_held, f"{LIVE}: an op"),
)


@ddt.ddt
class GuardsTest(testtools.TestCase):
    """Each story keeps the promises, and the judge objects without its guard."""

    def tell(self, story):
        machine = model.Machine()
        machine.install(twins=False, vfio=False, counts=True)
        # Without a guard, the audit has every reason for doubt.
        machine.auditor.nothing_went_wrong = False
        try:
            story(machine)
        except BaseException:
            shutil.rmtree(machine.directory)
            raise
        machine.teardown()

    @ddt.named_data(*([row[1], *row] for row in GUARDS))
    def test_without(self, owner, guard, answer, story, broken):
        self.tell(story)
        with mock.patch.object(owner, guard, return_value=answer):
            error = self.assertRaises(AssertionError, self.tell, story)
        self.assertRegex(str(error), broken)
