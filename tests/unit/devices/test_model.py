"""The promises, under any order of events and a crash between any two steps."""

import os
from unittest import mock

import ddt
import testtools

from nova_pcicare.devices import traits
from nova_pcicare.devices.reconciler import claim_check
from nova_pcicare.devices.rules import contents, evidence, give_back
from testbed.model import model, projects, two_hosts, world

EXAMPLES = int(os.environ.get("PCICARE_MODEL_EXAMPLES", "120"))


@ddt.ddt
class ModelTest(testtools.TestCase):
    def installed(self, machine, twins=False):
        machine.install(twins=twins, vfio=False, counts=True)
        self.addCleanup(machine.teardown)
        return machine

    def test_the_promises_hold(self):
        model.explore(EXAMPLES)

    def test_the_promises_hold_with_drives_given_back_and_retired(self):
        model.explore(EXAMPLES, machine=projects.Machine)

    def test_the_promises_hold_across_two_hosts_and_reinstalls(self):
        model.explore(EXAMPLES, machine=two_hosts.Machine)

    def test_a_hold_that_was_left_for_a_down_host_covers_an_absent_twin(self):
        machine = self.installed(two_hosts.Machine(), twins=True)
        machine.ask_while_it_is_down(None, slot=1, pause=False, change="out")
        self.assertTrue(machine.world.record(machine.slots[1].address).held_on_request)

    @ddt.data("alone", "after the backup's drive", "before the backup's drive")
    def test_a_hold_waits_for_a_drive_that_a_restored_ledger_never_saw(self, held):
        machine = self.installed(model.Machine())
        host, slot = machine.world, machine.slots[0]
        first = slot.drive
        if held.startswith("after"):
            machine.operator(None, slot=0, verb="hold")
            host.run()
            machine.back_up(None)
        machine.technician(None, slot=0, change="blank", reboot=False, then_start=False)
        host.run()
        machine.hold_and_lose_the_ledger(None, slot=0, old=True)
        second = slot.plug(first)
        host.run()
        if held.startswith("before"):
            machine.operator(None, slot=0, verb="hold")
        slot.plug(second)
        host.run()
        record = host.record(slot.address)
        self.assertEqual((second.serial, True), (record.serial, record.held_on_request))

    @ddt.data("kept", "lost", "restored")
    def test_such_a_hold_outlasts_the_release_of_the_slots_drive(self, ledger):
        machine = self.installed(model.Machine())
        host, slot = machine.world, machine.slots[0]
        first = slot.drive
        machine.technician(None, slot=0, change="blank", reboot=False, then_start=False)
        host.run()
        machine.hold_and_lose_the_ledger(None, slot=0, old=True)
        held = slot.plug(first)
        host.run()
        machine.operator(None, slot=0, verb="release")
        host.run()
        self.assertTrue(host.record(slot.address).available)
        if ledger != "kept":
            machine.hold_and_lose_the_ledger(None, slot=1, old=ledger == "restored")
            host.run()

        slot.plug(held)
        host.run()

        record = host.record(slot.address)
        self.assertEqual((held.serial, True), (record.serial, record.held_on_request))
        machine.operator(None, slot=0, verb="release")
        host.run()
        self.assertTrue(host.record(slot.address).available)
        for each in machine.slots:
            self.assertNotIn(traits.held_drive(held.serial), each.provider.traits)

    def test_the_model_sees_a_gap_that_is_not_looked_into(self):
        def trusting(drive, listing, *more, real=evidence.in_records):
            gap = real(drive, listing, *more)
            gone = gap.why == evidence.RECORDS_GONE
            return contents.Gap(contents.Exposure.NONE, "") if gone else gap

        for owner, guard, instead, broken in (
            (evidence, "on_bus", lambda *facts: None, "never dirty|never live"),
            (evidence, "in_records", trusting, "never dirty|never live"),
            (world.World, "left_requests", lambda host: [], "never live: an operator"),
        ):
            with mock.patch.object(owner, guard, instead):
                error = self.assertRaises(
                    AssertionError, model.explore, 3000, machine=two_hosts.Machine
                )
            self.assertRegex(str(error), broken, guard)

    def test_the_model_sees_a_drive_given_to_the_wrong_project(self):
        def to_anyone(check, record, builder, reading=None):
            return objection(
                check, record, record and give_back.kept_for(record), reading
            )

        objection = claim_check.ClaimCheck._objection
        with mock.patch.object(claim_check.ClaimCheck, "_objection", to_anyone):
            error = self.assertRaises(
                AssertionError, model.explore, 3000, machine=projects.Machine
            )
        self.assertIn("never dirty", str(error))
