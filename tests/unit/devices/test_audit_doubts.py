"""What keeps an audit from saying that all is erased."""

import json
import pathlib

from nova_pcicare.cleaners import registry
from nova_pcicare.devices.ledger import signing
from nova_pcicare.devices.rules.states import Cause
from tests.unit.devices import audit_case
from tests.unit.devices.audit_case import days_later

PROJECT = "--project", "project"


class DoubtsTest(audit_case.AuditTestCase):
    def test_unknown_contents_touch_a_project_but_not_a_server_on_another_drive(self):
        model, slot, other = self.add_host(hold_unknown_drives="any-data")
        model.run()
        self.tenancy(model, slot, "here")
        self.tenancy(model, other, "there")
        self.outcomes(*PROJECT)
        self.assertIn("The records begin at", self.err)
        drive = other.plug(None)
        model.run()
        drive.tenant, drive.writes = "a borrower", drive.writes + 1
        other.plug(drive)
        model.run()

        self.collect()
        for where in ((), self.archive):
            for question in (PROJECT, ("--serial", "B"), ("--since", "1h")):
                self.outcomes(*question, *where, status=4)
                self.assertIn("drive B in 0000:81:01.0 has unknown contents", self.err)
            self.outcomes("--server", "here", *where)

    def test_a_device_that_has_lost_its_cleaner_is_named(self):
        model, slot = self.add_host(serials="A")
        self.tenancy(model, slot, "tenant")
        model.cleaners = lambda: registry.Registry({})
        model.start()
        self.outcomes("--serial", "A", status=4)
        self.assertIn("has no cleaner", self.err)

    def test_a_ledger_that_no_service_keeps_cannot_speak_for_a_project(self):
        model, slot = self.add_host(serials="A")
        self.tenancy(model, slot, "tenant")
        self.stop_services()
        self.outcomes(*PROJECT, status=4)

    def test_one_host_cannot_speak_for_a_server_that_moved(self):
        model, slot = self.add_host(serials="A", erase_delay=["move:0"])
        self.tenancy(model, slot, "moved", Cause.MOVE)
        self.assertEqual([("moved", "erased")], self.outcomes(*PROJECT, status=4))
        self.outcomes(*PROJECT, "--host", "host1")

    def test_a_slow_clock_borrows_no_earlier_erase_of_another_host(self):
        for counts in (True, False):
            first, second = f"first-{counts}", f"second-{counts}"
            old, slot = self.add_host(first, [f"A-{counts}"], clean_new_devices=True)
            slot.drive.counts = counts
            self.tenancy(old, slot, "earlier")
            drive = slot.plug(None)
            old.run()
            with days_later(-0.1):
                new, slot = self.add_host(second, ["own"], clean_new_devices=True)
                slot.plug(drive)
                new.run()
                new.boot(slot, second)
                slot.plug(None)
                new.run()
            for host in (first, second):
                self.collect(host)
            found = self.outcomes("--server", second, *self.archive, status=3)
            self.assertEqual([(second, "departed")], found)

    def test_a_blank_drive_of_the_same_serial_number_is_not_the_one_that_left(self):
        model, slot = self.add_host(serials="A")
        self.tenancy(model, slot, "pulled", Cause.EVACUATE)
        slot.plug(None)
        model.run()
        with days_later(0.1):
            self.add_host("host2", "A", clean_new_devices=True)[0].run()
        for host in ("host1", "host2"):
            self.collect(host)
        found = self.outcomes("--server", "pulled", *self.archive, status=3)
        self.assertEqual([("pulled", "departed")], found)

    def test_a_drive_whose_counters_rose_is_followed_after_it_has_left_again(self):
        model, slot = self.add_host(serials="A", clean_new_devices=True)
        model.run()
        self.tenancy(model, slot, "traveller", Cause.EVACUATE)
        drive = slot.plug(None)
        model.run()
        with days_later(0.1):
            there, slot = self.add_host("host2", ["own"], clean_new_devices=True)
            for plugged in (drive, None):
                slot.plug(plugged)
                there.run()
        for host in ("host1", "host2"):
            self.collect(host)
        self.outcomes("--server", "traveller", *self.archive)

    def test_drives_that_changed_slots_are_followed_into_a_new_ledger(self):
        model, one, other = self.add_host()
        self.tenancy(model, one, "kept", Cause.EVACUATE)
        self.collect()
        one.plug(other.plug(one.drive))
        model.run()
        model.reconciler.ledger.path.unlink()
        with days_later(0.1):
            model.run()
            self.collect(findings=["new-ledger"])
            asked = "--server", "kept", *self.archive
            self.assertEqual([("kept", "held")], self.outcomes(*asked, status=3))

            other.drive.wanted_until = 0
            self.command("device", "release", "A")
            model.run()
            self.collect()
        self.assertEqual([("kept", "erased")], self.outcomes(*asked, status=4))


class EditedArchiveTest(audit_case.AuditTestCase):
    def setUp(self):
        super().setUp()
        model, slot = self.add_host(serials="A")
        self.tenancy(model, slot, "tenant")
        self.collect()
        self.proof = self.rows("device", "certificate", "A")
        self.asked = "--server", "tenant", *self.archive

    def put(self, record):
        self.sql(
            self.archive[1],
            f"UPDATE journal SET entry = '{json.dumps(record)}', id = '{record['id']}' "
            "WHERE event = 'erased'",
        )

    def test_an_erase_counts_only_with_its_hosts_signature(self):
        changed = self.proof | {"level": "purge"}
        content = {k: v for k, v in changed.items() if k not in ("id", "signature")}
        by_a_stranger = signing.sign(content, signing.Key.generate())
        new_id = signing.sign(content, None)["id"]
        for record in (changed, changed | {"id": new_id}, by_a_stranger):
            self.put(record)
            found = self.outcomes(*self.asked, status=3)
            self.assertEqual([("tenant", "waiting")], found)
            self.assertIn("fails its check", self.err)

        self.put(signing.sign(content, None))
        self.outcomes(*self.asked, status=4)
        self.assertIn("no signature covers", self.err)


class EarlierArchiveTest(audit_case.AuditTestCase):
    def test_format_1_is_read_as_it_is_and_upgraded_by_a_collection(self):
        dump = pathlib.Path(__file__).with_name("archive-format-1.sql")
        self.sql(self.archive[1], dump.read_text())
        before = pathlib.Path(self.archive[1]).read_bytes()
        asked = "--serial", "A", *self.archive
        expected = [("erased", "erased"), ("running", "in-use")]

        self.assertEqual(expected, self.outcomes(*asked, status=3))
        self.assertIn("has yet to be collected", self.err)
        self.assertEqual(before, pathlib.Path(self.archive[1]).read_bytes())

        self.add_host("host2", "B")
        self.collect("host2")
        self.assertEqual(expected, self.outcomes(*asked, status=3))
        self.assertIn("The records begin at", self.err)
        self.rows("device", "show", "B", *self.archive)
