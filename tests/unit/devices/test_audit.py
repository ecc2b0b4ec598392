"""What became of a server's data, by a host's journal and by the archive."""

import argparse
import pathlib

from nova_pcicare.cleaners import base
from nova_pcicare.devices.commands import audit
from nova_pcicare.devices.operations import journal
from nova_pcicare.devices.rules import requests
from nova_pcicare.devices.rules.states import Cause
from testbed.model import world
from tests.unit.devices import audit_case
from tests.unit.devices.audit_case import days_later

EVER = "--since", "2000-01-01"
KEPT = Cause.EVACUATE


class OutcomesTest(audit_case.AuditTestCase):
    def test_only_an_erase_on_record_reads_as_erased(self):
        model, *slots = self.add_host(serials="ABCDEFG", max_clean_attempts=1)
        self.tenancy(model, slots[0], "erased")
        model.boot(slots[1], "in-use")
        for slot, server in zip(slots[2:], ("waiting", "held", "trusted", "departed")):
            self.tenancy(model, slot, server, KEPT)
        model.request(slots[3].address, lambda r: requests.hold(r, "evidence"))
        model.request(slots[4].address, lambda r: requests.trust(r, "scratch"))
        slots[5].plug(None)
        model.cleaner_error = base.CleanFailed("on fire")
        self.tenancy(model, slots[6], "quarantined")

        rows = self.rows("audit", "--project", " PROJECT ", status=3)

        self.assertEqual(7, len(rows))
        for row in rows:
            self.assertEqual(row["server_uuid"], row["outcome"])
        details = {row["outcome"]: row["detail"] for row in rows}
        self.assertEqual(("evidence", "scratch"), (details["held"], details["trusted"]))
        self.assertEqual([("erased", "erased")], self.outcomes("--serial", "a"))
        self.assertEqual([], self.outcomes("--server", "nobody", status=4))
        self.assertIn("NO RECORD", self.err)

    def test_data_that_other_servers_could_read_is_never_simply_erased(self):
        model, slot, _ = self.add_host()
        for server in ("first", "second"):
            self.tenancy(model, slot, server, KEPT)
            model.request(slot.address, lambda r: requests.trust(r, "scratch"))
            model.run(rounds=2)
            slot.drive.tenant = None
        model.boot(slot, "third")
        self.assertEqual(
            [("first", "trusted")], self.outcomes("--server", "first", status=3)
        )

        model.leave(slot)
        model.run(rounds=3)

        (row,) = self.rows("audit", "--server", "first", status=3)
        self.assertEqual("erased-after-reuse", row["outcome"])
        self.assertEqual(["second", "third"], row["later_servers"])
        self.assertEqual([("third", "erased")], self.outcomes("--server", "third"))
        proof = self.rows("device", "certificate", "A", "--server", "first")
        self.assertEqual(row["certificate"], proof["id"])

    def test_a_server_that_comes_back_to_its_drive_is_not_erased(self):
        model, slot, _ = self.add_host()
        self.tenancy(model, slot, "shelved")
        model.boot(slot, "shelved")
        self.assertEqual(
            [("shelved", "erased"), ("shelved", "in-use")],
            self.outcomes("--server", "shelved", status=3),
        )

    def test_a_reset_is_not_an_erase(self):
        model, slot, _ = self.add_host()
        model.clean = lambda job: base.Report("flr", "reset")
        self.tenancy(model, slot, "gpu")
        self.assertEqual([("gpu", "reset")], self.outcomes(*EVER, status=3))

    def test_a_drive_that_was_written_off_says_its_fate(self):
        model, slot, _ = self.add_host()
        self.tenancy(model, slot, "tenant", KEPT)
        slot.plug(world.Drive("new"))
        model.run()
        self.command("device", "retire", "A", "--as", "destroyed")

        (row,) = self.rows("audit", "--server", "tenant", status=3)
        self.assertEqual("departed", row["outcome"])
        self.assertIn("destroyed", row["detail"])

    def test_a_server_of_unknown_project_leaves_a_projects_answer_open(self):
        model, slot, other = self.add_host()
        self.tenancy(model, slot, "known")
        model.allocate(other, "found")
        other.claim = other.domain = "found"
        model.run(rounds=1)

        self.assertEqual(
            [("known", "erased")], self.outcomes("--project", "project", status=4)
        )
        self.assertIn("not on record: found", self.err)

    def test_a_period_has_all_data_that_was_on_a_drive_during_it(self):
        model, slot, other = self.add_host()
        with days_later(-20):
            self.tenancy(model, slot, "early")
            model.boot(other, "lasting")
        self.tenancy(model, slot, "late")

        self.assertEqual(
            [("lasting", "in-use"), ("late", "erased")],
            self.outcomes("--since", "7 days ago", status=3),
        )
        self.assertEqual(
            [("early", "erased"), ("lasting", "in-use")],
            self.outcomes("--until", "2w", status=3),
        )

    def test_times_are_read_as_people_type_them(self):
        for typed, expected in {
            "2026-03-31": "2026-03-31T00:00:00Z",
            " 2026/3/31 ": "2026-03-31T00:00:00Z",
            "20260331": "2026-03-31T00:00:00Z",
            "2026-03-31 14:05 utc": "2026-03-31T14:05:00Z",
            "2026-03-31t14:05:09 +02:00": "2026-03-31T12:05:09Z",
        }.items():
            self.assertEqual(expected, audit.moment(typed))
        self.assertEqual("2026-03-31T23:59:59Z", audit.moment("2026-03-31", True))
        self.assertEqual(audit.moment("1 day")[:10], audit.moment("Yesterday")[:10])
        for typed in ("", "2026", "31/03/2026", "2026-02-30", "soon", "9" * 999):
            self.assertRaises(argparse.ArgumentTypeError, audit.moment, typed)

    def test_errors_name_the_fix(self):
        model, slot, _ = self.add_host()
        self.tenancy(model, slot, "tenant")
        self.patch(journal, "MOST_FOR_AN_AUDIT", 2)
        ledger = model.reconciler.ledger.path
        for words, fix in (
            ([], "Give --server"),
            (["--since", "1d", "--until", "2d"], "Swap them"),
            (["--server", "tenant"], "Narrow it"),
            ([*EVER, *self.archive], "that 'audit collect' made"),
            (["collect", "--archive", ledger], "it is not an archive"),
            (["collect", "--archive", self.save("text", "x" * 999)], "not a database"),
        ):
            self.command("audit", *words, status=1)
            self.assertIn(fix, self.err)
        self.assertEqual([], self.outcomes("--serial", "' OR 1 = 1 --", status=4))


class ArchiveTest(audit_case.AuditTestCase):
    def test_it_outlives_retention_which_never_drops_unerased_data(self):
        self.patch(journal, "PAGE_ENTRIES", 2)
        model, slot, other = self.add_host(history_per_device=10)
        self.tenancy(model, other, "kept", KEPT)
        for number in range(25):
            self.tenancy(model, slot, f"tenant-{number}")
            if number % 12 == 0:
                self.collect()

        self.assertEqual([], self.outcomes("--server", "tenant-0", status=4))
        self.assertIn("pruned", self.err)
        self.assertEqual(
            [("kept", "waiting")], self.outcomes("--server", "kept", status=3)
        )
        self.assertEqual(25, len(self.outcomes("--serial", "A", *self.archive)))
        self.assertIn(
            "Collected 0 new", self.command("audit", "collect", *self.archive)
        )

    def test_records_that_were_pruned_too_soon_are_missed_and_said_to_be(self):
        model, slot = self.add_host(serials="A", history_per_device=10)
        model.boot(slot, "first")
        self.collect()
        model.leave(slot)
        model.run(rounds=3)
        for number in range(12):
            self.tenancy(model, slot, f"tenant-{number}")

        self.collect(findings=["pruned"])

        self.assertEqual(
            [("first", "unknown")],
            self.outcomes("--server", "first", *self.archive, status=3),
        )

    def test_a_lost_ledger_is_reported_and_its_tenancies_are_followed(self):
        model, slot, other = self.add_host()
        self.tenancy(model, other, "before")
        model.boot(slot, "across")
        self.collect()
        model.reconciler.ledger.path.unlink()
        with days_later(0.1):
            model.run()
            model.leave(slot)
            model.run()

        self.collect(findings=["new-ledger"])

        self.assertEqual(
            [("across", "erased"), ("before", "erased")],
            self.outcomes(*EVER, *self.archive, status=4),
        )
        self.outcomes("--server", "across", *self.archive, status=4)
        self.outcomes("--server", "before", *self.archive)

    def test_an_erase_in_another_ledger_counts_only_if_it_came_later(self):
        with days_later(0):  # All in one second.
            model, slot = self.add_host(serials="A", clean_new_devices=True)
            model.run()
            ledger = model.reconciler.ledger.path
            backup = ledger.read_bytes()
            self.collect()
            ledger.unlink()
            model.run()
            model.boot(slot, "tenant")
            self.collect(findings=["new-ledger"])
            ledger.write_bytes(backup)
            self.collect(findings=["new-ledger"])

        self.assertEqual(
            [("tenant", "in-use")], self.outcomes(*EVER, *self.archive, status=3)
        )

    def test_a_restored_backup_is_reported_and_both_branches_are_kept(self):
        model, slot, _ = self.add_host()
        ledger = model.reconciler.ledger.path
        backup = ledger.read_bytes()
        self.tenancy(model, slot, "forgotten")
        self.collect()
        ledger.write_bytes(backup)
        model.run()
        self.tenancy(model, slot, "after")

        self.collect(findings=["fork"])
        self.collect()

        self.assertEqual(
            [("after", "erased"), ("forgotten", "erased")],
            self.outcomes(*EVER, *self.archive, status=4),
        )
        self.outcomes("--server", "after", *self.archive)
        (finding,) = self.rows("audit", "findings", *self.archive)
        self.assertEqual(("host1", "fork"), (finding["host"], finding["kind"]))

    def test_an_altered_or_deleted_record_shows_and_proves_nothing(self):
        model, slot, other = self.add_host()
        for where, server in ((slot, "altered"), (other, "deleted")):
            self.tenancy(model, where, server)
        model.request(other.address, lambda r: requests.hold(r, "a later record"))
        self.sql(
            model.reconciler.ledger.path,
            "UPDATE journal SET entry = replace(entry, '\"clear\"', '\"purge\"');"
            "DELETE FROM journal WHERE server = 'deleted' AND event = 'erased'",
        )

        self.collect(findings=["altered", "missing"])

        self.assertEqual(
            [("altered", "waiting"), ("deleted", "held")],
            self.outcomes(*EVER, *self.archive, status=3),
        )

    def test_a_drive_is_followed_to_another_host_but_its_twin_is_not(self):
        model, moved, stays = self.add_host(serials=["moved", "twin"])
        self.tenancy(model, moved, "traveller", KEPT)
        self.tenancy(model, stays, "resident", KEPT)
        drive = moved.plug(None)
        # Its old host is off, and sees that it has gone only after it has arrived.
        with days_later(0.1):
            there, slot, _ = self.add_host(
                "host2", ["old", "twin"], hold_unknown_drives="any-data"
            )
            slot.plug(drive)
            there.run()
            self.command("device", "release", "moved", host="host2")
            there.run()
        with days_later(0.2):
            model.run(rounds=1)
        self.collect()
        self.collect("host2")

        (row,) = self.rows("audit", "--server", "traveller", *self.archive)
        self.assertIn("erased on host2", row["detail"])
        self.assertEqual(
            [("resident", "waiting")],
            self.outcomes("--server", "resident", *self.archive, status=3),
        )

    def test_a_destroyed_drive_is_not_taken_for_one_of_its_serial_number(self):
        model, slot = self.add_host(serials="A")
        self.tenancy(model, slot, "tenant", KEPT)
        slot.plug(None)
        model.run(rounds=1)
        self.command("device", "retire", "A", "--as", "destroyed")
        with days_later(0.1):
            self.add_host("host2", "A", clean_new_devices=True)[0].run()
        self.collect()
        self.collect("host2")

        self.assertEqual(
            [("tenant", "departed")], self.outcomes(*EVER, *self.archive, status=3)
        )

    def test_an_archive_that_is_no_longer_fed_says_so(self):
        model, slot, _ = self.add_host()
        self.tenancy(model, slot, "tenant")
        self.collect()
        with days_later(2):
            self.outcomes("--server", "tenant", *self.archive, status=4)
        self.assertIn("records of host1 may be missing", self.err)


class EarlierLedgerTest(audit_case.AuditTestCase):
    def setUp(self):
        super().setUp()
        self.ledger = self.directory / "host1" / "host1.sqlite"
        self.ledger.parent.mkdir()

    def load(self, version):
        dump = pathlib.Path(__file__).with_name(f"ledger-format-{version}.sql")
        self.sql(self.ledger, dump.read_text())

    def test_format_2_is_audited_whole_before_and_after_its_migration(self):
        self.load(2)
        expected = {"ancient": "erased", "old": "erased", "recent": "erased"}
        expected |= {"exposed": "erased-after-reuse", "next": "erased"}
        expected |= {"running": "in-use", "evacuated": "waiting", "pulled": "departed"}
        self.assertEqual(sorted(expected.items()), self.outcomes(*EVER, status=3))
        self.collect()

        self.command("device", "hold", "C")
        self.collect(findings=["unsigned"])

        expected["evacuated"] = "held"
        self.assertEqual(
            sorted(expected.items()),
            self.outcomes(*EVER, *self.archive, status=3),
        )
        proof = self.rows("device", "certificate", "A", "--server", "old")
        self.assertEqual(("old", None), (proof["server_uuid"], proof["signature"]))
        self.assertIn("unsigned", self.err)
        page = self.command("device", "certificate", "A", "--html")
        self.assertIn("Unsigned.", page)

    def test_format_1_has_no_drive_with_data_read_as_erased(self):
        self.load(1)
        outcomes = dict(self.outcomes(*EVER, status=3))
        with_data = [
            row["server_uuid"]
            for row in self.rows("device", "list")
            if row["state"] != "clean" and row["server_uuid"]
        ]
        self.assertGreater(len(with_data), 3)
        self.assertEqual([], [s for s in with_data if outcomes[s] == "erased"])
