"""Tests of the hv-type commands that run on SQLite and, in the lab, on MariaDB."""

import contextlib
import io
import json
from pathlib import Path
import subprocess
import sys
import types
from unittest import mock

import fixtures
import sqlalchemy as sa

from nova_pcicare.cli import nova_conf
from nova_pcicare.images import commands
from nova_pcicare.images.hv_type import deployment, repair, servers, undo_file
from testbed import nova_databases

QEMU = ("QEMU", None, "qemu")
NONE = (None, None, None)


class HvTypeCases:
    """Needs database_url(name), and unreachable_url."""

    def setUp(self):
        super().setUp()
        self.directory = Path(self.useFixture(fixtures.TempDir()).path)
        self.backup = self.directory / "undo.jsonl"
        self.db = nova_databases.NovaDatabases(self.database_url)
        self.addCleanup(self.db.close)
        self.nova_conf = self.directory / "nova.conf"
        self.nova_conf.write_text(self.db.nova_conf())

    def invoke(self, command_class, *arguments):
        output = io.StringIO()
        conf = nova_conf.load([f"--config-file={self.nova_conf}"])
        app = types.SimpleNamespace(stdout=output, stderr=output, conf=conf)
        command = command_class(app, None)
        with contextlib.redirect_stderr(output):
            try:
                parser = command.get_parser("hv-type")
                status = command.run(parser.parse_args(list(map(str, arguments))))
            except SystemExit as stop:
                status = stop.code
        self.output = output.getvalue()
        return status

    def fix(self, *arguments):
        return self.invoke(commands.Fix, "--apply", "--backup", self.backup, *arguments)

    def undo(self):
        return self.invoke(commands.Fix, "--apply", "--undo", self.backup)

    def qemu_servers(self, count, cell="cell1"):
        return self.db.add_servers(count, cell, hypervisor_type="QEMU")

    def assert_types(self, expected, servers):
        self.assertEqual([expected] * len(servers), [*map(self.db.types, servers)])

    def between_scan_and_write(self, action):
        plan = repair.plan

        def interleaved(*arguments):
            for batch in plan(*arguments):
                if batch:
                    action()
                yield batch

        self.patch(repair, "plan", interleaved)

    def test_nothing_changes_without_apply(self):
        carriers = self.qemu_servers(2)
        self.assertEqual(1, self.invoke(commands.Fix, "--backup", self.backup))
        self.assertIn("Would change 2 server(s)", self.output)
        self.assert_types(QEMU, carriers)
        self.assertFalse(self.backup.exists())
        self.fix()
        self.assertEqual(0, self.invoke(commands.Fix))
        self.assertEqual(1, self.invoke(commands.Fix, "--undo", self.backup))
        self.assert_types(NONE, carriers)

    def test_fix_and_undo_across_cells_touch_only_live_qemu_servers(self):
        carriers = self.qemu_servers(5) + self.qemu_servers(2, "cell2")
        newer = self.db.add_servers(1, img_hv_type="qemu")
        vmware = self.db.add_servers(1, hypervisor_type="vmware")
        plain, deleted = self.db.add_servers(1), self.qemu_servers(1)
        self.db.update_server(deleted[0], deleted=9)
        before = self.db.metadata(carriers[0])

        self.assertEqual(0, self.fix("--batch-size", 2), self.output)

        self.assert_types(NONE, carriers + newer)
        self.assert_types(("vmware", None, "vmware"), vmware)
        self.assert_types(QEMU, deleted)
        self.assertEqual(self.db.metadata(plain[0]), self.db.metadata(carriers[0]))

        self.assertEqual(0, self.undo(), self.output)

        self.assert_types(QEMU, carriers)
        self.assert_types((None, "qemu", "qemu"), newer)
        self.assertEqual(before, self.db.metadata(carriers[0]))
        restored, original = (
            json.loads(self.db.spec(server))["nova_object.data"]
            for server in (carriers[0], deleted[0])
        )
        for spec in (restored, original):
            properties = spec["image"]["nova_object.data"]["properties"]
            del properties["nova_object.changes"]
        self.assertEqual(original, restored)

    def test_rewrite_takes_types_as_people_type_them(self):
        carriers = self.qemu_servers(1)
        self.assertEqual(0, self.fix("--from", " QEMU", "--to", "KVM "))
        self.assert_types(("kvm", None, "kvm"), carriers)
        self.undo()
        self.assert_types(QEMU, carriers)

    def test_a_type_that_keeps_servers_off_other_hosts_is_not_removed(self):
        self.db.add_host("one", "kvm")
        self.db.add_host("vcenter", "vmware", disabled=True)
        carriers = self.qemu_servers(2, "cell2")
        for attempt in self.fix, lambda: self.invoke(commands.Fix):
            self.assertEqual(127, attempt())
            self.assertIn("(1 vmware). Use --to kvm", self.output)
        self.assert_types(QEMU, carriers)
        self.assertFalse(self.backup.exists())
        self.assertEqual(0, self.fix("--to", "kvm"))
        self.assert_types(("kvm", None, "kvm"), carriers)
        # With nothing to remove, there is nothing to refuse.
        self.assertEqual(0, self.invoke(commands.Fix))
        self.assertEqual(0, self.undo())
        self.backup.unlink()
        self.assertEqual(0, self.fix("--force"))
        self.assert_types(NONE, carriers)

    def test_which_hosts_stand_against_a_removal(self):
        for old in "qemu", "kvm", "xen":
            self.db.add_servers(1, hypervisor_type=old)
        for host, refused in (
            ("kvm", []),
            ("qemu", ["kvm", "xen"]),
            ("baremetal", ["qemu", "kvm", "xen"]),
        ):
            self.db.add_host(host, host)
            for old in "xen", "kvm", "qemu":
                status = self.invoke(commands.Fix, "--from", old)
                self.assertEqual(127 if old in refused else 1, status, (host, old))
        # Servers on the host without KVM could not move after --to kvm.
        self.assertIn("CompatImagePropertiesFilter", self.output)

    def test_images_keep_their_type_while_a_cells_hosts_are_unknown(self):
        self.db.map_cell("broken", self.unreachable_url)
        with mock.patch.object(deployment.glance_images, "Glance") as glance:
            self.assertEqual(2, self.fix("--images"))
        self.assertIn("Skipped the images: a cell that is down", self.output)
        glance.assert_not_called()

    def test_the_spec_follows_the_name_that_stays(self):
        both = self.db.add_servers(1, hypervisor_type="KVM", img_hv_type="qemu")
        self.fix()
        self.assert_types(("KVM", None, "kvm"), both)

    def test_max_count_stops_and_the_next_run_goes_on(self):
        carriers = self.qemu_servers(3)
        self.assertEqual(1, self.fix("--max-count", 2))
        self.assertEqual(1, [*map(self.db.types, carriers)].count(QEMU))
        self.assertEqual(0, self.fix("--max-count", 2))
        self.assert_types(NONE, carriers)

    def test_an_interrupted_batch_is_rolled_back_and_one_undo_covers_both_runs(self):
        carriers = self.qemu_servers(4)
        execute, calls = servers._Writes.execute, []

        def interrupt_the_second(*arguments):
            execute(*arguments)
            calls.append(1)
            if len(calls) == 2:
                raise KeyboardInterrupt

        self.patch(servers._Writes, "execute", interrupt_the_second)
        self.assertEqual(1, self.fix("--batch-size", 2))
        self.assert_types(NONE, carriers[:2])
        self.assert_types(QEMU, carriers[2:])
        self.assertEqual(0, self.fix())
        self.assert_types(NONE, carriers)
        self.assertEqual(0, self.undo())
        self.assert_types(QEMU, carriers)
        count = sa.select(sa.func.count()).where(
            nova_databases.METADATA.c.key == "image_hypervisor_type"
        )
        self.assertEqual([(4,)], self.db.execute(self.db.cells["cell1"], count))

    def test_a_crash_between_the_two_commits_is_completed_by_the_next_run(self):
        (server,), (plain,) = self.qemu_servers(1), self.db.add_servers(1)
        self.db.set_spec(server, self.db.spec(plain))
        self.assertEqual(0, self.fix())
        self.assert_types(NONE, [server])

    def test_nothing_is_written_unless_its_old_value_is_on_disk(self):
        carriers = self.qemu_servers(1)
        self.useFixture(fixtures.FakeLogger())
        with mock.patch.object(undo_file.Writer, "record", side_effect=OSError):
            self.assertEqual(255, self.fix())
        self.assert_types(QEMU, carriers)

    def test_what_nova_changes_meanwhile_is_kept(self):
        retyped, rebuilt, busy, resized = self.qemu_servers(4)

        def nova_acts():
            self.db.set_metadata(retyped, "image_hypervisor_type", "qemu")
            self.db.update_server(rebuilt, image_ref="another")
            self.db.update_server(busy, task_state="migrating")
            self.db.set_spec(resized, self.db.spec(resized).replace("small", "large"))

        self.between_scan_and_write(nova_acts)

        self.assertEqual(2, self.fix())

        self.assert_types(("qemu", None, "qemu"), [retyped])
        self.assert_types(QEMU, [rebuilt, busy])
        self.assertIn(f"{busy}: it is busy (migrating)", self.output)
        self.assert_types(NONE, [resized])
        self.assertIn("large", self.db.spec(resized))

    def test_undo_leaves_a_rebuilt_server_and_survives_a_torn_line(self):
        rebuilt, other = self.qemu_servers(2)
        self.fix("--max-count", 1)
        with self.backup.open("a") as file:
            file.write('\n{"kind": "ser')
        self.fix()
        self.db.update_server(rebuilt, image_ref="another")
        self.assertEqual(2, self.undo())
        self.assertIn("line 3", self.output)
        self.assert_types(NONE, [rebuilt])
        self.assert_types(QEMU, [other])

    def test_rows_that_cannot_be_parsed_are_reported_and_left_whole(self):
        texts = ["", "{", "[]", '{"nova_object.data": {"image": 7}}']
        *broken, sound = self.qemu_servers(len(texts) + 1)
        for server, text in zip(broken, texts):
            self.db.set_spec(server, text)
        self.assertEqual(2, self.fix())
        for server in broken:
            self.assertIn(f"Skipped server {server}", self.output)
            self.assertEqual("QEMU", self.db.metadata(server)["image_hypervisor_type"])
        self.assert_types(NONE, [sound])

    def test_bad_input_exits_127_and_changes_nothing(self):
        carriers = self.qemu_servers(1)
        notes = self.directory / "notes"
        notes.write_text("keep me")
        for arguments, hint in (
            (["--to", "kmv"], "no type that nova knows"),
            (["--to", "QEMU"], "the same type"),
            (["--batch-size", "0"], "from 1 to 5000"),
            (["--backup", notes], "is not a file that"),
            (["--backup", self.directory / "no/such"], "Cannot write"),
            (["--undo", notes], "is not a file that"),
            (["--undo", self.directory / "missing"], "Cannot read"),
            (["--undo", notes, "--images"], "Leave out"),
        ):
            self.assertEqual(127, self.invoke(commands.Fix, "--apply", *arguments))
            self.assertIn(hint, self.output)
        self.assert_types(QEMU, carriers)
        self.assertEqual("keep me", notes.read_text())
        self.fix()
        self.assertEqual(127, self.fix("--to", "kvm"))

    def test_list_counts_the_enabled_hosts_that_each_filter_accepts(self):
        self.db.add_host("one", "kvm")
        self.db.add_host("two", "kvm")
        self.db.add_host("off", "qemu", disabled=True)
        (qemu,) = self.qemu_servers(1, "cell2")
        (arm,) = self.db.add_servers(1, img_hv_type="qemu", hw_architecture="aarch64")
        (kvm,) = self.db.add_servers(1, hypervisor_type="kvm")
        self.db.add_servers(1)
        self.db.set_metadata(kvm, "image_hypervisor_type", "=1+1\n")

        self.assertEqual(0, self.invoke(commands.List, "--no-images", "-f", "json"))

        self.assertEqual(
            {
                qemu: ["cell2", "QEMU", "qemu", 0, 2],
                arm: ["cell1", "qemu", "qemu", 0, 0],
                kvm: ["cell1", "'=1+1\\n'", "kvm", 2, 2],
            },
            {row["id"]: [*row.values()][3:] for row in json.loads(self.output)},
        )

    def test_the_installed_command_skips_a_cell_that_is_down(self):
        carriers = self.qemu_servers(1)
        self.db.map_cell("broken", self.unreachable_url, first=True)
        program = Path(sys.executable).with_name("nova-pcicare")

        result = subprocess.run(
            [program, "--config-file", self.nova_conf, "hv-type", "fix", "--apply"],
            cwd=self.directory,
            capture_output=True,
            text=True,
        )

        self.assertEqual(2, result.returncode, result.stderr)
        self.assertIn("(broken)", result.stderr)
        self.assertNotIn("deprecated", result.stderr)
        self.assert_types(NONE, carriers)
        self.assertEqual(1, len([*self.directory.glob("hv-type-undo-*.jsonl")]))
