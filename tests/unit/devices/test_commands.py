"""The commands on a host, with nova-compute down."""

import csv
import io
import json
import pathlib
import subprocess
import sys

import fixtures
import testtools

from nova_pcicare.cli import main
from nova_pcicare.devices.commands import pausing
from nova_pcicare.devices.rules import lifecycle, reservations
from nova_pcicare.hardware import writer_lock
from testbed.model import world

ADDRESS = "0000:81:0a.0"


class CommandsTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.useFixture(fixtures.FakeLogger())
        self.directory = pathlib.Path(self.useFixture(fixtures.TempDir()).path)
        self.world = world.World(self.directory, slots=11)
        self.slot = self.world.slots[ADDRESS]
        self.slot.drive.serial = "S4EVNX0N"
        self.world.reconciler.ledger.path.unlink()
        for slot in self.world.slots.values():
            slot.provider = None
        self.world.start()
        self.world.run(rounds=3)
        self.settings = self.directory / "nova.conf"
        self.settings.write_text(
            f"[DEFAULT]\nhost = host1\nstate_path = {self.directory.parent}\n"
            f"[pcicare]\nstate_dir = $state_path/{self.directory.name}\n"
        )

    def run_command(self, *words, status=0):
        out, err = io.StringIO(), io.StringIO()
        app = main.App(stdin=io.StringIO(), stdout=out, stderr=err)
        self.assertEqual(
            status,
            app.run([*words, "--config-file", str(self.settings)]),
            err.getvalue(),
        )
        return err.getvalue() if status else out.getvalue()

    def test_a_device_can_be_named_as_people_type_it(self):
        uuid = self.slot.provider.uuid.upper()
        for name in (ADDRESS, "81:0A.0", " 0:81:a.0 ", "s4evnx0n", uuid):
            shown = self.run_command(
                "device", "show", name, "-f", "value", "-c", "address"
            )
            self.assertEqual(ADDRESS, shown.strip())

    def test_errors_name_the_fix(self):
        for words, fix in (
            (["show", "82:00.0"], "nova-pcicare device list"),
            (["show", "'; DROP TABLE devices; --"], "nova-pcicare device list"),
            (["list", "--host", "other"], "one of: host1"),
            (["list", "--host", "hots1"], "Did you mean host1?"),
            (["hold", "--model", "typo"], "no device that matches"),
            (["hold", "--reason", "first", "nothing"], "nova-pcicare device list"),
            (["hold"], "Name the devices, or give filters"),
            (["release", ADDRESS, "--state", "held"], "only one of these"),
            (["release", ADDRESS], "no hold, quarantine or failed migration"),
            (["release", ADDRESS, "--trust"], "Give a --reason"),
            (["release", ADDRESS, "--reason", "fine"], "goes with --trust"),
            (["hold", ADDRESS, "--reason", "x" * 501], "1 to 500 characters"),
            (["clean", ADDRESS, "--wait"], "is not running"),
            (["relearn", ADDRESS], "may be a tenant's"),
            (["certificate", ADDRESS, "--server", "nobody"], "device history"),
        ):
            self.assertIn(fix, self.run_command("device", *words, status=1))

    def test_no_flag_passes_for_a_longer_one(self):
        self.useFixture(fixtures.MonkeyPatch("sys.stderr", said := io.StringIO()))
        self.assertRaises(SystemExit, self.run_command, "resume", "--all")
        self.assertIn("unrecognized arguments: --all", said.getvalue())

    def test_text_stays_text(self):
        reason = "=cmd|'/c calc'\n\x1b[2J$(reboot)"
        self.run_command("device", "hold", ADDRESS, "--reason", reason)

        def shown(formatter):
            return self.run_command(
                "device", "show", ADDRESS, "-c", "hold", "-f", formatter
            )

        self.assertEqual(reason, json.loads(shown("json"))["hold"])
        self.assertNotIn("\x1b", shown("table"))
        self.assertIn(r"\$(reboot)", shown("shell"))

        self.slot.drive.serial = "=1+1"
        self.world.run(rounds=1)
        rows = csv.DictReader(
            io.StringIO(self.run_command("device", "list", "-f", "csv"))
        )
        self.assertIn("'=1+1", [row["serial"] for row in rows])

    def test_a_held_device_is_not_cleaned_by_mistake(self):
        self.world.use_and_leave(self.slot, "tenant")
        self.run_command("device", "hold", ADDRESS)
        self.world.run()

        self.assertIn("release", self.run_command("device", "clean", ADDRESS, status=1))
        self.assertIn("by name", self.run_command("device", "release", "--all"))
        self.world.run()

        self.assertEqual("tenant", self.slot.drive.tenant)
        held = self.run_command("device", "list", "--state", "HELD", "-f", "json")
        self.assertEqual([ADDRESS], [row["address"] for row in json.loads(held)])

    def test_a_device_that_cannot_be_held_costs_no_other_its_hold(self):
        other = "0000:81:00.0"
        self.world.request(other, reservations.unmanaged)
        said = self.run_command("device", "hold", other, ADDRESS, status=1)
        self.assertIn(f"{other} is unmanaged", said)
        self.assertEqual("held", self.world.record(ADDRESS).status)

    def test_trust_waits_for_the_guest_like_an_erase(self):
        self.run_command("device", "hold", ADDRESS)
        self.world.run()
        self.slot.domain = self.world.living["by-hand"] = "by-hand"
        self.run_command("device", "release", ADDRESS, "--trust", "--reason", "fine")
        self.world.run()
        self.assertTrue(self.slot.provider.reserved)

    def test_pause_says_plainly_that_an_erase_goes_on(self):
        self.patch(pausing, "STOP_TIMEOUT", 0)
        ledger = self.world.reconciler.ledger
        with ledger.writing() as tables:
            tables.put(lifecycle.erase_begun(lifecycle.released(tables.get(ADDRESS))))

        # Under the service, and by a cleaner that has outlived it.
        for lock in (ledger.service_lock, self.world.settings.lock_path(ADDRESS)):
            with writer_lock.writing(lock):
                said = self.run_command("pause")
            self.assertIn(f"the erase of {ADDRESS} has NOT stopped", said)
            self.assertNotIn("Erasing is paused", said)
        self.assertEqual("Erasing is paused.\n", self.run_command("pause"))

    def test_the_read_only_commands_import_no_nova_and_no_other_part(self):
        slow = {"nova", "sqlalchemy", "keystoneauth1", "nova_pcicare.pools"}
        script = (
            "import sys; from nova_pcicare.cli import main; "
            f"assert not main.main() and not {slow} & set(sys.modules)"
        )
        words = ["device", "list", "--config-file", self.settings]
        subprocess.run(
            [sys.executable, "-c", script, *words], check=True, capture_output=True
        )
