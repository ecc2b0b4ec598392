"""The gate and the long run leave nothing out, and pass nothing that did not run."""

import pathlib
import re
import subprocess

import fixtures
import testtools

from nova_pcicare.boundary import releases

ROOT = pathlib.Path(__file__).parents[2]


class ListsTest(testtools.TestCase):
    def words_after(self, command):
        lists = (ROOT / ".ci/gate.txt").read_text() + (
            ROOT / ".ci/long.txt"
        ).read_text()
        return " ".join(
            re.findall(f"^[^#].*{command} (.*)", lists, re.MULTILINE)
        ).split()

    def test_each_module_of_the_lab_is_in_a_list(self):
        wanted = self.words_after("tools/lab test")
        modules = {path.stem for path in ROOT.glob("tests/lab/test_*.py")}
        self.assertEqual(set(), {m for m in modules if not m.startswith(tuple(wanted))})

    def test_each_suite_and_both_ends_of_each_series_are_in_a_list(self):
        folders = {path.parts[-2] for path in ROOT.glob("tests/*/__init__.py")}
        by_other_names = {"functional", "lab", "monitoring", "unit"}
        older = releases.SUPPORTED_RELEASES[:-1]
        ends = {f"nova{series}{first}" for series in older for first in ("", ".0.0")}
        wanted = (folders - by_other_names) | ends | {"system-lint"}
        self.assertEqual(set(), wanted - set(self.words_after("tools/test")))


class RunnerTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.home = pathlib.Path(self.useFixture(fixtures.TempDir()).path)

    def run_list(self, *lines):
        (self.home / "list").write_text("\n".join(lines))
        done = subprocess.run(
            [ROOT / "tools/suites", "list", "results"],
            cwd=self.home,
            capture_output=True,
            text=True,
        )
        (total,) = re.findall(r"^\d+ passed, \d+ failed$", done.stdout, re.MULTILINE)
        return done.returncode, total

    def test_a_suite_that_did_not_run_is_a_failure(self):
        found = self.run_list(
            "one good echo 5 passed, 0 failed, 1 skipped",
            "one silent true",
            "one skipped echo 0 passed, 0 failed, 3 skipped",
            "two missing ./no-such-program",
            "two died echo 2 passed, 0 failed; false",
            "two bad echo 1 passed, 3 failed",
        )
        self.assertEqual((1, "8 passed, 7 failed"), found)

    def test_a_second_run_repeats_only_what_has_not_passed(self):
        lines = (
            "one first echo ran >> first; echo 2 passed, 0 failed",
            "one second test -e mended && echo 1 passed, 0 failed",
        )
        self.assertEqual((1, "2 passed, 1 failed"), self.run_list(*lines))
        (self.home / "mended").touch()
        self.assertEqual((0, "3 passed, 0 failed"), self.run_list(*lines))
        self.assertEqual("ran\n", (self.home / "first").read_text())
