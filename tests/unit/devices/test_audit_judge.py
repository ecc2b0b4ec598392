"""The model's judge of the audit objects when a part of the audit is taken away."""

import shutil
from unittest import mock

import ddt
import testtools

from nova_pcicare.devices.audit import doubts, tenancies
from testbed import audit_judge
from testbed.model import two_hosts

NO_CRASH = None


def come_and_go(machine, slot=0):
    machine.build(NO_CRASH, slot=slot, steps=3)
    machine.let_go(NO_CRASH, slot=slot, kept=set())
    machine.reconcile_and_work(NO_CRASH)


def keep_the_data(machine):
    machine.build(NO_CRASH, slot=0, steps=3)
    machine.evacuate(NO_CRASH, slot=0, kept=set(), partition=False)
    machine.reconcile_and_work(NO_CRASH)


def lend(machine):
    come_and_go(machine)
    machine.lend(NO_CRASH, slot=0, host_off=False, use="raw", then="nothing")


def lose_a_drive_and_the_ledger(machine):
    keep_the_data(machine)
    machine.technician(NO_CRASH, slot=0, change="blank", reboot=False, then_start=False)
    machine.reconcile_and_work(NO_CRASH)
    machine.mishap(NO_CRASH, slot=0, mishap="lost", restart=True)
    machine.release_all_precautions(NO_CRASH)
    machine.reconcile_and_work(NO_CRASH)
    come_and_go(machine, slot=1)


def restore_under_the_next_server(machine):
    machine.build(NO_CRASH, slot=0, steps=3)
    machine.back_up(NO_CRASH)
    come_and_go(machine)
    machine.build(NO_CRASH, slot=0, steps=3)
    machine.mishap(NO_CRASH, slot=0, mishap="old", restart=True)


def nothing(*facts):
    return ()


#: What is replaced, and by what; the story; and what the judge then says.
PARTS = {
    "contents": (doubts, "about_contents", nothing, lend, audit_judge.FALSE_ERASED),
    "breaks": (
        *(doubts, "about_breaks", nothing),
        *(lose_a_drive_and_the_ledger, audit_judge.FALSE_ERASED),
    ),
    "found_servers": (
        *(tenancies, "_was_found", nothing),
        *(restore_under_the_next_server, audit_judge.FALSE_REUSE),
    ),
    "witnessed_claims": (
        *(tenancies, "_was_found", bool),
        *(come_and_go, audit_judge.NEEDLESS_DOUBT),
    ),
}


@ddt.ddt
class AuditJudgeTest(testtools.TestCase):
    def tell(self, story):
        machine = two_hosts.Machine()
        machine.install(twins=False, vfio=False, counts=True)
        self.addCleanup(shutil.rmtree, machine.directory)
        story(machine)
        machine.auditor.ask_everything()

    @ddt.named_data(*([name, *row] for name, row in PARTS.items()))
    def test_without(self, owner, part, instead, story, fault):
        self.tell(story)
        with mock.patch.object(owner, part, instead):
            error = self.assertRaises(AssertionError, self.tell, story)
        self.assertIn(fault, str(error))
