"""A fact that cannot be read keeps the drive reserved and unerased, for a while."""

import contextlib
import sqlite3
from unittest import mock

from nova import objects
import oslo_messaging

from nova_pcicare.devices.ledger import database
from testbed.embedded import cloud, faults


class OutageTest(cloud.JudgedCloud):
    def setUp(self):
        super().setUp()
        (self.drive,) = self.add_host()

    def test_placement_fails_before_the_erase(self):
        server = self.boot()
        self.run_command("pause")
        self.delete(server)
        self.wait_for(self.drive, "dirty", waiting_for="paused")
        with contextlib.ExitStack() as outages:
            for status, named in ((503, "HTTP 503"), (None, "ConnectFailure")):
                outages.enter_context(faults.placement_answers(status))
                self.run_command("resume")
                self.wait_for(self.drive, "dirty", waiting_for=named)
                self.periodic()
                self.assert_kept(self.drive, server)
        self.assert_comes_back(self.drive)

    def test_placement_fails_after_the_erase(self):
        for erasures, status in enumerate((None, 503, 409), start=1):
            self.drive.hang()
            self.ask("clean", self.drive)
            self.wait_for(self.drive, "cleaning")
            with faults.placement_answers(status, "PUT", "/inventories") as refused:
                self.drive.hang(False)
                self.wait_until(lambda: len(refused) >= 2, "a second try")
                self.wait_for(self.drive, "clean", waiting_for="placement")
                self.restart()
            self.assert_comes_back(self.drive, erasures)

    def test_placement_is_down_when_the_service_starts(self):
        server = self.boot()
        self.take_down("host1")
        self.delete(server)
        with faults.placement_answers(503, "GET", "/traits"):
            self.start("host1")
        self.assert_comes_back(self.drive)

    def test_a_slow_update_does_not_undo_the_unreserve(self):
        self.drive.hang()
        self.delete(self.boot())
        self.wait_for(self.drive, "cleaning")

        def finish_the_clean_meanwhile(verb, path):
            if path.endswith("/allocations") and not self.drive.erasures:
                self.drive.hang(False)
                self.wait_for(self.drive, "clean")

        with faults.placement_requests(before=finish_the_clean_meanwhile):
            self.periodic()

        self.assert_comes_back(self.drive)
        self.periodic()
        self.assertEqual(
            ("clean", 0), (self.shown(self.drive)["state"], self.reserved(self.drive))
        )

    def test_libvirt_or_the_conductor_is_unreachable(self):
        libvirt = self.judge.connections["host1"]
        timeout = oslo_messaging.MessagingTimeout("injected")
        for erasures, (name, target, method, error) in enumerate(
            (
                ("libvirt", libvirt, "listAllDomains", faults.libvirt_error()),
                ("conductor", objects.MigrationList, "get_by_filters", timeout),
            ),
            start=1,
        ):
            server = self.boot()
            with mock.patch.object(target, method, side_effect=error):
                self.act(server, "shelve")
                self.wait_for(self.drive, "in-use", waiting_for=name)
                self.assert_kept(self.drive, server)
            self.assert_comes_back(self.drive, erasures)

    def test_no_drive_is_handed_out_unmarked(self):
        for problem in ("database or disk is full", "readonly database"):
            error = sqlite3.OperationalError(problem)
            with mock.patch(
                "nova_pcicare.devices.ledger.tables.Tables._store", side_effect=error
            ):
                self.boot(expect="ERROR")
                self.boot(flavor=self.flavor(drives=0))
            self.assertIsNone(self.drive.tenant)
            self.assert_comes_back(self.drive, erasures=0)
        self.boot()


def truncate(path):
    path.write_bytes(path.read_bytes()[:5000])


def empty(path):
    path.write_bytes(b"")


def overwrite(path):
    path.write_bytes(b"not a database" * 1000)


def upgrade(path):
    with contextlib.closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA user_version = 99")


class LostLedgerTest(cloud.JudgedCloud):
    def setUp(self):
        super().setUp()
        drives = self.add_host(drives=3)
        self.path = database.Ledger(self.state_dir, "host1", retention=10).path
        self.run_command("pause")
        self.living, self.deleted = self.boot(), self.boot()
        (self.in_use,) = self.drives_of(self.living)
        (self.dirty,) = self.drives_of(self.deleted)
        (self.free,) = set(drives) - {self.in_use, self.dirty}
        self.delete(self.deleted)
        self.settle()

    def assert_a_new_ledger_holds_the_data(self):
        self.wait_until(self.path.exists, "a new ledger")
        self.wait_for(self.dirty, "held")
        self.assert_kept(self.dirty, self.deleted)
        self.assert_kept(self.in_use, self.living)
        self.run_command("device", "release", "--all")
        self.wait_for(self.dirty, "dirty", waiting_for="paused")
        self.run_command("resume")
        self.assert_comes_back(self.dirty)
        self.assert_comes_back(self.free, self.free.erasures)

    def test_a_deleted_ledger(self):
        self.path.unlink()
        self.assert_a_new_ledger_holds_the_data()

    def test_a_bad_ledger(self):
        good = self.path.read_bytes()
        for damage, advice in (
            (truncate, "Move it out"),
            (empty, "Move it out"),
            (overwrite, "Move it out"),
            (upgrade, "Install the newer"),
        ):
            self.stop("host1")
            self.path.write_bytes(good)
            damage(self.path)
            bad = self.path.read_bytes()
            self.stdlog.delete_stored_logs()
            self.start("host1")

            self.wait_until(lambda: advice in self.stdlog.logger.output, advice)  # noqa: B023
            self.assertIn(advice, self.run_command("device", "list")[2])
            self.assertEqual(bad, self.path.read_bytes())
        self.assertEqual([1, 1], [self.reserved(self.dirty), self.reserved(self.free)])
        self.set_inventory(self.dirty, reserved=0)
        self.boot(expect="ERROR")
        self.periodic()
        self.boot(flavor=self.flavor(drives=0))
        self.act(self.living, "reboot", {"type": "HARD"}, expect="ACTIVE")

        self.path.rename(self.path.with_suffix(".bad"))

        self.assert_a_new_ledger_holds_the_data()
