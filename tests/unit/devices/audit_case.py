import contextlib
import io
import json
import pathlib
import sqlite3
import time
from unittest import mock

import fixtures
import testtools

from nova_pcicare.cli import main
from nova_pcicare.devices.rules.states import Cause
from nova_pcicare.hardware import writer_lock
from testbed.model import world


def days_later(days):
    return mock.patch.object(time, "time", return_value=time.time() + days * 86400)


class AuditTestCase(testtools.TestCase):
    """Model hosts with real ledgers, and the commands as run on each."""

    def setUp(self):
        super().setUp()
        self.useFixture(fixtures.FakeLogger())
        self.directory = pathlib.Path(self.useFixture(fixtures.TempDir()).path)
        self.archive = "--archive", str(self.directory / "archive.db")
        #: Holds the locks by which a command sees that a host's service runs.
        self.running = contextlib.ExitStack()
        self.addCleanup(self.running.close)

    def add_host(self, name="host1", serials=("A", "B"), **options):
        options = {"clean_new_devices": False, "hold_unknown_drives": "never"} | options
        (self.directory / name).mkdir()
        model = world.World(
            self.directory / name, len(serials), serials, name=name, **options
        )
        model.run(rounds=2)
        service = writer_lock.writing(model.reconciler.ledger.service_lock)
        self.running.enter_context(service)
        return model, *model.slots.values()

    def tenancy(self, model, slot, server, cause=Cause.DELETE):
        """An evacuated server's data stays, for its erase_delay."""
        model.use_and_leave(slot, server, cause)
        model.run(rounds=3)

    def command(self, *words, host="host1", status=0):
        settings = self.directory / f"{host}.conf"
        state_dir = self.directory / host
        settings.write_text(f"[DEFAULT]\nhost={host}\n[pcicare]\nstate_dir={state_dir}")
        out, err = io.StringIO(), io.StringIO()
        app = main.App(stdin=io.StringIO(), stdout=out, stderr=err)
        found = app.run([*map(str, words), "--config-file", str(settings)])
        self.err = err.getvalue()
        self.assertEqual(status, found, self.err + out.getvalue())
        return out.getvalue()

    def rows(self, *words, **expected):
        return json.loads(self.command(*words, "-f", "json", **expected))

    def outcomes(self, *words, **expected):
        rows = self.rows("audit", *words, **expected)
        return sorted((row["server_uuid"], row["outcome"]) for row in rows)

    def collect(self, host="host1", findings=()):
        status = 3 if findings else 0
        self.command("audit", "collect", *self.archive, host=host, status=status)
        for kind in findings:
            self.assertIn(f"{host}: {kind}: ", self.err)

    def stop_services(self):
        self.running.close()

    def sql(self, path, statement):
        with contextlib.closing(sqlite3.connect(path)) as connection:
            connection.executescript(statement)

    def save(self, name, content):
        (self.directory / name).write_text(content)
        return self.directory / name
