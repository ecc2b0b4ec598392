"""A ledger that the first release wrote opens whole."""

import contextlib
import json
import pathlib
import sqlite3

import fixtures
import testtools

from nova_pcicare.cleaners import writer_lock
from nova_pcicare.devices import traits
from nova_pcicare.devices.ledger import database, serialiser
from nova_pcicare.devices.rules import facts
from nova_pcicare.devices.rules.states import Cause, State
from testbed.model import world

DUMP = pathlib.Path(__file__).with_name("ledger-format-1.sql")


class MigrationTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.directory = pathlib.Path(self.useFixture(fixtures.TempDir()).path)
        self.ledger = database.Ledger(self.directory, "host1", retention=1000)
        self.write_old_ledger()
        self.old = [
            json.loads(text)
            for table in ("devices", "departed")
            for (text,) in self.query(f"SELECT record FROM {table} ORDER BY rowid")
        ]

    def write_old_ledger(self):
        self.ledger.path.unlink(missing_ok=True)
        with contextlib.closing(sqlite3.connect(self.ledger.path)) as connection:
            connection.executescript(DUMP.read_text())

    def query(self, statement):
        with contextlib.closing(sqlite3.connect(self.ledger.path)) as connection:
            return connection.execute(statement).fetchall()

    def test_every_field_and_every_entry_is_kept(self):
        self.assertEqual({s.value for s in State}, {old["state"] for old in self.old})
        entries = {
            table: sorted(self.query(f"SELECT entry FROM {table}"))
            for table in ("events", "certificates")
        }

        with self.ledger.writing() as tables:
            self.assertTrue(tables.paused)
            drives = {(d.address, d.serial): d for d in tables.drives().all()}
            for table, old in entries.items():
                read = getattr(tables, table)
                new = [entry for d in drives.values() for entry in read(d, 1000)]
                self.assertEqual(old, sorted((json.dumps(entry),) for entry in new))
            for twin in (drive for drive in drives.values() if drive.serial == "twin"):
                (latest,) = tables.certificates(twin, 1)
                self.assertEqual(twin.server_uuid, latest["server_uuid"])

        self.assertEqual([(3,)], self.query("PRAGMA user_version"))
        for old in self.old:
            new = json.loads(serialiser.dumps(drives[old["address"], old["serial"]]))
            self.assertEqual(old, {field: new[field] for field in old})

    def test_the_old_ledger_is_kept_for_a_downgrade(self):
        copy, other = self.directory / "host1.sqlite.format-1", self.directory / "other"
        other.write_text("not ours")
        copy.symlink_to(other)
        records = self.query("SELECT * FROM devices")

        with self.ledger.writing() as tables:
            tables.paused = False

        copy.replace(self.ledger.path)
        self.assertEqual([(1,)], self.query("PRAGMA user_version"))
        self.assertEqual(records, self.query("SELECT * FROM devices"))
        self.assertEqual("not ours", other.read_text())

    def test_the_old_service_keeps_a_ledger_that_it_can_read(self):
        before = self.ledger.path.read_bytes()
        with writer_lock.writing(
            writer_lock.path_for(self.directory, "host1", "service")
        ):
            with self.ledger.reading() as tables:
                self.assertEqual(11, len(tables.records()))
            error = self.assertRaises(
                database.LedgerError, self.ledger.writing().__enter__
            )
        self.assertIn("Stop or restart it", str(error))
        self.assertEqual(before, self.ledger.path.read_bytes())

    def test_each_device_carries_on_where_it_was(self):
        self.ledger.path.unlink()
        model = world.World(self.directory, slots=11)
        model.supports = lambda device: device.address != "0000:81:06.0"
        for old in self.old[:11]:
            slot, clean = model.slots[old["address"]], old["state"] == "clean"
            shown = frozenset({traits.HELD} if old["hold"] else ())
            slot.provider = facts.Provider(
                old["provider_uuid"], old["generation"], not clean, shown
            )
            slot.drive = world.Drive(
                old["serial"], None if clean else old["server_uuid"]
            )
        slots = list(model.slots.values())
        running = slots[1]
        running.claim = running.allocation = running.domain = "running"
        running.expected = running.drive
        model.living.update(running="running", evacuated="evacuated")
        model.causes["evacuated"] = Cause.EVACUATE
        self.write_old_ledger()

        model.start()
        model.run()
        self.assertEqual(0, sum(slot.drive.erasures for slot in slots))
        model.pause(False)
        model.run()

        model.define(running, "running")
        records = [model.record(slot.address) for slot in slots]
        self.assertEqual(
            "clean in-use dirty clean held quarantined unmanaged held clean clean held",
            " ".join(record.state.value for record in records),
        )
        self.assertEqual([slots[3]], [slot for slot in slots if slot.drive.erasures])
        self.assertEqual([records[4]], [r for r in records if r.hold_requested])
        self.assertEqual(600, records[2].delay_served)
