"""The ledgers of earlier releases open whole."""

import contextlib
import json
import pathlib
import sqlite3

import fixtures
import testtools

from nova_pcicare.cleaners import writer_lock
from nova_pcicare.devices import traits
from nova_pcicare.devices.ledger import database, signing
from nova_pcicare.devices.rules import facts, give_back, requests
from nova_pcicare.devices.rules.states import Cause, State
from testbed.model import world

#: Where each field of the flat record is now.
FIELDS = """
    address state since present waiting_for drive_id serial baseline traits pristine
    claimed_at delay_served server_uuid project_id written_off
    slot.cleaner slot.resource_class slot.provider_uuid slot.generation slot.offered
    slot.shown slot.claimants slot.other_claim slot.wrong_drive
    sighting.identified sighting.insertion sighting.doubt seal.fingerprint
    obstacle.failed_migration obstacle.forecast contents.tenant.after_migration
    attempt.failure attempt.host_fault attempt.checkpoint attempt.progress
    orders.trust orders.skip_delay orders.drop_claim orders.replacing
"""
PATHS = {path.rpartition(".")[2]: path for path in FIELDS.split()} | {
    "look": "inspect",
    "cause": "cause",
    "attempts": "attempt.failures",
    "doubted_insertion": "sighting.doubted_in",
    "hold": "hold.reason",
    "hold_requested": "held_on_request",
    "given_back": "give_back.seconds",
    "retired": "retirement.fate",
}


def value_at(path, drive):
    found = drive
    for name in path.split("."):
        found = found and getattr(found, name)
    return json.loads(json.dumps(found))


class OldLedger(testtools.TestCase):
    FORMAT = None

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
        dump = pathlib.Path(__file__).with_name(f"ledger-format-{self.FORMAT}.sql")
        self.ledger.path.unlink(missing_ok=True)
        with contextlib.closing(sqlite3.connect(self.ledger.path)) as connection:
            connection.executescript(dump.read_text())

    def query(self, statement):
        with contextlib.closing(sqlite3.connect(self.ledger.path)) as connection:
            return connection.execute(statement).fetchall()

    def migrated(self):
        """Return the drives by serial number, once no field is found to be lost."""
        with self.ledger.writing() as tables:
            drives = {(d.address, d.serial): d for d in tables.drives().all()}
        self.assertEqual([(7,)], self.query("PRAGMA user_version"))
        for old in self.old:
            drive = drives[old["address"], old["serial"]]
            # The end of an erase now clears the cause, also before a quarantine.
            moot = {"intact", "qualification", *["cause"] * (drive.serial == "worn")}
            new = {name: value_at(PATHS[name], drive) for name in old.keys() - moot}
            self.assertEqual({name: old[name] for name in new}, new)
        return {drive.serial: drive for drive in drives.values()}


class Format3Test(OldLedger):
    FORMAT = 3

    def test_each_drive_has_its_state_and_its_contents(self):
        drives = self.migrated()
        self.assertEqual(
            {
                "clean": ("clean", "erased"),
                "spare": ("clean", "erased"),
                "retired": ("retired", "erased"),
                "worn": ("quarantined", "erased"),
                "running": ("in-use", "server"),
                "evacuated": ("dirty", "server"),
                "departed": ("dirty", "server"),
                "cleaning": ("cleaning", "server"),
                "held": ("held", "server"),
                "quarantined": ("quarantined", "server"),
                "given-back": ("given-back", "server"),
                "written-off": ("retired", "server"),
                "stranger": ("held", "unknown"),
                "qualifying": ("held", "unknown"),
                None: ("unmanaged", "unknown"),
            },
            {serial: (d.status, d.contents.kind) for serial, d in drives.items()},
        )
        self.assertEqual(["departed"], [s for s, d in drives.items() if d.unaccounted])
        self.assertEqual(("write-zeroes",), drives["qualifying"].qualification.methods)
        self.assertIsNone(give_back.objection(drives["held"], 60))
        self.assertIsNotNone(give_back.objection(drives["stranger"], 60))
        self.assertTrue(drives["quarantined"].attempt.began)

    def test_its_journal_goes_on_and_still_verifies(self):
        before = self.query("SELECT entry FROM journal ORDER BY position")
        drives = self.migrated()
        with self.ledger.writing() as tables:
            tables.put(requests.hold(drives["evacuated"], "evidence").drive)

        *kept, _ = after = self.query("SELECT entry FROM journal ORDER BY position")
        entries = [json.loads(text) for (text,) in after]
        self.assertEqual(before, kept)
        self.assertEqual({None}, set(map(signing.flaw, entries)))
        ids = [entry["id"] for entry in entries]
        self.assertEqual([None, *ids[:-1]], [entry["previous"] for entry in entries])
        self.assertIn(drives["clean"].contents.certificate, ids)

    def test_formats_4_and_5_lack_only_fields_that_have_defaults(self):
        drives = self.migrated()
        since_5 = "'$.copy', '$.slot.copyable'"
        since_4 = f"{since_5}, '$.sighting.pcie_serial'"
        for version, added in (4, since_4), (5, since_5):
            with contextlib.closing(sqlite3.connect(self.ledger.path)) as connection:
                connection.executescript(
                    f"UPDATE devices SET record = json_remove(record, {added}); "
                    f"DROP TABLE awaited; PRAGMA user_version = {version}"
                )
            self.assertEqual(drives, self.migrated())
            kept = self.ledger.path.with_suffix(f".sqlite.format-{version}")
            self.assertTrue(kept.exists())

    def test_format_6_has_the_names_of_missing_drives_in_holds(self):
        drives = self.migrated()
        for named, awaited in ("NULL", set()), ("'ONE TWO'", {"ONE", "TWO"}):
            with contextlib.closing(sqlite3.connect(self.ledger.path)) as connection:
                connection.executescript(
                    "UPDATE devices "
                    f"SET record = json_set(record, '$.hold.named', {named}) "
                    "WHERE json_extract(record, '$.hold.requested'); "
                    "DROP TABLE awaited; PRAGMA user_version = 6"
                )
            self.assertEqual(drives, self.migrated())
            with self.ledger.reading() as tables:
                self.assertEqual(awaited, tables.drives().awaited)


class Format2Test(OldLedger):
    FORMAT = 2

    def test_no_drive_but_a_clean_one_passes_for_erased(self):
        for drive in self.migrated().values():
            self.assertEqual(drive.state is State.CLEAN, not drive.contents.has_data)


class Format1Test(OldLedger):
    FORMAT = 1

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

        self.migrated()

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
                self.assertEqual(11, len(tables.in_slots()))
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
        self.assertEqual([records[4]], [r for r in records if r.held_on_request])
        self.assertEqual(600, records[2].delay_served)
