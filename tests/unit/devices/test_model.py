"""The promises, under any order of events and a crash between any two steps."""

import os
from unittest import mock

import testtools

from nova_pcicare.devices.reconciler import claim_check, start_check, tasks
from nova_pcicare.devices.rules import identity, recovery, reservations
from testbed.model import model, projects, world

EXAMPLES = int(os.environ.get("PCICARE_MODEL_EXAMPLES", "120"))


class ModelTest(testtools.TestCase):
    def test_the_promises_hold(self):
        model.explore(EXAMPLES)

    def test_the_promises_hold_with_drives_given_back_and_retired(self):
        model.explore(EXAMPLES, machine=projects.Machine)

    def test_the_model_sees_a_drive_given_to_the_wrong_project(self):
        def to_anyone(check, record, builder, reading=None):
            return objection(check, record, record and record.kept_for, reading)

        objection = claim_check.ClaimCheck._objection
        with mock.patch.object(claim_check.ClaimCheck, "_objection", to_anyone):
            error = self.assertRaises(
                AssertionError, model.explore, 3000, machine=projects.Machine
            )
        self.assertIn("never dirty", str(error))

    def test_the_model_sees_a_missing_guard(self):
        for owner, guard, answer, broken in (
            (claim_check.ClaimCheck, "_objection", None, "never dirty|never live"),
            (recovery, "distrust", None, "never dirty|never live"),
            (world.World, "domains", {}, "never live"),
            (world.World, "consumers", [], "never live"),
            (world.World, "drop_claim", None, "never stranded"),
            (identity, "follow", identity.Changes(), "never"),
            (start_check.StartCheck, "require", None, "never dirty"),
            (tasks.Task, "_require_same_drive", None, "never"),
            (reservations, "hold_from_traits", None, "never live: an operator"),
        ):
            with mock.patch.object(owner, guard, return_value=answer):
                error = self.assertRaises(AssertionError, model.explore, 3000)
            self.assertRegex(str(error), broken, guard)
