import os
import pathlib
import threading
import time
from unittest import mock

import fixtures
import testtools

from nova_pcicare import errors
from nova_pcicare.cleaners import base, command, writer_lock
from testbed.simulator import simulated_drives


class CommandCleanerTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.directory = pathlib.Path(self.useFixture(fixtures.TempDir()).path)
        self.job = base.Job(
            base.Device("0000:81:00.0", provider_uuid="the-uuid"),
            lock_path=self.directory / "locks/drive",
        )

    def cleaner(self, text, **options):
        settings = simulated_drives.configuration(
            self.directory, cleaner_command=text, **options
        )
        return command.CommandCleaner(settings)

    def script(self, body, name="clean"):
        path = self.directory / name
        path.write_text(f"#!/bin/sh\ncd '{self.directory}'\n{body}\n")
        path.chmod(0o755)
        return str(path)

    def assert_no_writer_is_left(self):
        deadline = time.monotonic() + 30
        while writer_lock.has_writer(self.job.lock_path):
            self.assertLess(time.monotonic(), deadline)
            time.sleep(0.01)

    def test_it_gets_the_address_and_the_provider_and_no_shell(self):
        script = self.script('printf "[%s]" "$@"')
        report = self.cleaner(f"{script} '$(id); a b' *").clean(self.job)
        self.assertEqual("[$(id); a b][*][0000:81:00.0][the-uuid]", report.output)

    def test_a_path_with_a_space_needs_no_quotes(self):
        script = self.script("echo done", name="my script")
        self.assertEqual("done\n", self.cleaner(script).clean(self.job).output)

    def test_it_supports_nothing_without_a_command(self):
        self.assertFalse(self.cleaner("  ").supports(self.job.device))

    def test_unbalanced_quotes_are_refused(self):
        error = self.assertRaises(errors.SettingsError, self.cleaner, "true 'a")
        self.assertIn("Fix the quoting", str(error))

    def test_a_failure_keeps_its_last_words_on_one_line(self):
        cleaner = self.cleaner(self.script(r"printf 'a\n\033[31mb\377' >&2; exit 7"))
        error = self.assertRaises(base.CleanFailed, cleaner.clean, self.job)
        self.assertIn("status 7: a\\n\\x1b[31mb\ufffd", str(error))

    def test_only_the_end_of_a_flood_is_kept(self):
        script = self.script("head -c 5000000 /dev/zero; echo end")
        output = self.cleaner(script).clean(self.job).output
        self.assertEqual((command.OUTPUT_LIMIT, "end\n"), (len(output), output[-4:]))

    def test_a_time_out_ends_the_whole_process_group(self):
        script = self.script("trap '' TERM; sleep 600 & sleep 600")
        cleaner = self.cleaner(script, cleaner_command_timeout=1)
        error = self.assertRaises(base.CleanFailed, cleaner.clean, self.job)
        self.assertIn("killed after 1 s", str(error))
        self.assert_no_writer_is_left()

    def test_stopping_ends_it(self):
        threading.Timer(0.1, self.job.stopping.set).start()
        cleaner = self.cleaner(self.script("sleep 600"))
        self.assertRaises(base.Interrupted, cleaner.clean, self.job)
        self.assert_no_writer_is_left()

    def test_an_erase_left_in_the_background_is_waited_for(self):
        self.cleaner(self.script("(sleep 0.3; touch erased) &")).clean(self.job)
        self.assertTrue(os.path.exists(self.directory / "erased"))

    def test_storage_that_the_host_uses_is_refused(self):
        device = base.Device("0000:81:00.0", pci_class="010802")
        cleaner = self.cleaner(self.script("touch erased"))
        with mock.patch.object(command.disk_users, "host_user", return_value="a mount"):
            self.assertRaises(
                base.DeviceBusy, cleaner.clean, base.Job(device, self.job.lock_path)
            )
        self.assertFalse(os.path.exists(self.directory / "erased"))
