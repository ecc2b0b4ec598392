"""Crashes at every step, and time."""

import dataclasses
import itertools
import pathlib
import time
from unittest import mock

import fixtures
import testtools

from nova_pcicare.cleaners import base
from nova_pcicare.devices import host
from nova_pcicare.devices.rules import requests
from nova_pcicare.devices.rules.states import Cause, State
from testbed.model import world


class ReconcilerTest(testtools.TestCase):
    def make(self, **options):
        directory = pathlib.Path(self.useFixture(fixtures.TempDir()).path)
        model = world.World(directory, slots=1, clean_new_devices=False, **options)
        model.run(rounds=2)
        return model, *model.slots.values()

    def test_a_kill_at_each_step_of_a_clean(self):
        for steps in itertools.count():
            model, slot = self.make()
            model.use_and_leave(slot, "tenant")
            model.steps_to_crash = steps
            try:
                model.run(rounds=3)
            except world.Crash:
                self.assertTrue(slot.provider.reserved or not slot.drive.tenant, steps)
            else:
                break
            model.start()
            model.run()
            self.assertEqual((None, False), (slot.drive.tenant, slot.provider.reserved))
        self.assertGreater(steps, 20)

    def test_retries_come_after_growing_waits(self):
        model, slot = self.make()
        model.use_and_leave(slot, "tenant")
        model.cleaner_error = base.CleanFailed("injected")
        model.run()
        for attempts, wait in enumerate((5, 10, 20, 40), start=1):
            model.run(seconds=wait - 0.5)
            self.assertEqual(attempts, model.record(slot.address).attempt.failures)
            model.run(seconds=0.5)
        self.assertEqual(State.QUARANTINED, model.record(slot.address).state)

    def test_a_delay_outlasts_restarts_and_ignores_the_wall_clock(self):
        model, slot = self.make(erase_delay=["evacuate:1000"])
        model.use_and_leave(slot, "tenant", Cause.EVACUATE)
        model.run()
        model.run(seconds=600)
        for jump in (10**8, -(10**8)):
            with mock.patch("time.time", return_value=time.time() + jump):
                model.start()
                model.run()
                model.run(seconds=150)
        self.assertEqual("tenant", slot.drive.tenant)

        model.run(seconds=100)

        self.assertEqual((None, False), (slot.drive.tenant, slot.provider.reserved))

    def test_a_checkpoint_survives_a_kill_but_not_a_new_tenant(self):
        model, slot = self.make()
        model.use_and_leave(slot, "tenant")
        checkpoints = []

        def begin_and_die(job):
            checkpoints.append(job.checkpoint)
            job.save_checkpoint({"sanitize": "running"})
            raise world.Crash

        model.clean = begin_and_die
        for used_by_stock_nova in (False, True, False):
            self.assertRaises(world.Crash, model.run)
            if used_by_stock_nova:
                slot.write_provider()
            model.start()

        self.assertEqual([{}, {"sanitize": "running"}, {}], checkpoints)

    def test_a_restored_hold_follows_a_drive_that_was_on_vfio(self):
        directory = pathlib.Path(self.useFixture(fixtures.TempDir()).path)
        model = world.World(directory)
        model.run()
        first, second = model.slots.values()
        first.drive.vfio = second.drive.vfio = first.drive.held = True
        model.request(first.address, lambda record: requests.hold(record, "evidence"))
        model.run()
        model.reconciler.ledger.path.unlink()
        model.run()

        first.plug(second.plug(first.drive))
        model.start()
        model.run()

        self.assertTrue(model.record(second.address).held_on_request)

    def test_history_is_kept_to_its_retention(self):
        model, slot = self.make(history_per_device=10)
        for tenant in range(12):
            model.use_and_leave(slot, f"tenant-{tenant}")
            model.run(rounds=3)
        record = model.record(slot.address)
        with model.reconciler.ledger.reading() as tables:
            events, proofs = tables.events(record, 99), tables.certificates(record, 99)
        self.assertEqual(10, len(events))
        self.assertEqual(
            [f"tenant-{n}" for n in range(11, 1, -1)],
            [p["server_uuid"] for p in proofs],
        )

    def test_a_lasting_bug_is_logged_once(self):
        model, _ = self.make()
        loop = model.service._loop
        loop._stopping.set()  # or it would rest after each failure
        log = self.useFixture(fixtures.FakeLogger())

        def tracebacks_after(error):
            with (
                mock.patch.object(model.reconciler, "run_pass", side_effect=error),
                mock.patch.object(model, "poll", side_effect=error),
            ):
                loop._poll_hardware()
                loop._pass()
            return log.output.count("Traceback")

        errors = [KeyError("req-1"), KeyError("req-2"), TypeError(), None, TypeError()]
        self.assertEqual([2, 2, 4, 4, 6], list(map(tracebacks_after, errors)))

    def test_a_start_that_a_host_fault_refuses_names_it_until_it_is_fixed(self):
        model, slot = self.make()
        model.boot(slot, "tenant")
        slot.drive.vfio = True
        slot.plug(slot.drive)  # as at a reboot of the host
        model.start()
        model.run()

        broken = base.HostFault("privsep", "sudo wants a password")
        with mock.patch.object(model, "inspect", side_effect=broken):
            self.assertRaises(host.Refused, model.define, slot, "tenant")
            model.reconciler.run_pass()
            self.assertEqual("privsep", model.record(slot.address).attempt.host_fault)
            model.run(seconds=60)
            record = model.record(slot.address)
            self.assertEqual(
                ("privsep", str(broken)),
                (record.attempt.host_fault, record.attempt.failure),
            )
        model.run(seconds=60)

        record = model.record(slot.address)
        self.assertEqual(
            (None, None), (record.attempt.host_fault, record.attempt.failure)
        )
        self.assertEqual((State.IN_USE, "tenant"), (record.state, slot.drive.tenant))
        model.define(slot, "tenant")

    def test_a_renamed_host_takes_its_own_ledger_and_no_copy(self):
        model, slot = self.make()
        first = model.reconciler.ledger.path
        before_the_hold = first.read_bytes()
        model.request(slot.address, lambda record: requests.hold(record, "evidence"))
        backup = first.with_name("backup.sqlite")
        backup.write_bytes(before_the_hold)

        model.settings = dataclasses.replace(model.settings, host="renamed")
        model.start()

        self.assertEqual("evidence", model.record(slot.address).hold.reason)
        self.assertFalse(first.exists())

        first.write_bytes(before_the_hold)
        model.reconciler.ledger.path.unlink()
        model.start()

        for copy in (backup, first):
            self.assertEqual(before_the_hold, copy.read_bytes())
