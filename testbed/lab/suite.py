"""Runs the modules of tests/lab in two lanes, and adds up the results."""

import collections
from collections.abc import Sequence
import contextlib
import json
from pathlib import Path
import subprocess
import tempfile

from testbed.lab.layout import BIN, CHECKOUT
from testbed.lab.processes import LabError

# These boot a guest of their own, so they need not wait for the cloud.
STANDALONE = ("test_nvme",)
ON_REAL_STORAGE = "tests.lab.test_real_storage"
WITH_TEMPEST = "tests.lab.test_tempest"


def find_modules(wanted: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return the standalone modules, and those that use the cloud.

    A name such as test_pool.Class.method stands for that much of its module.
    """
    standalone, on_cloud = [], []
    for path in sorted(CHECKOUT.glob("tests/lab/**/test_*.py")):
        module = ".".join(path.relative_to(CHECKOUT).with_suffix("").parts)
        lane = standalone if path.name.startswith(STANDALONE) else on_cloud
        if not wanted or any(part in module for part in wanted):
            lane.append(module)
        else:
            inside = (each for each in wanted if each.startswith(f"{path.stem}."))
            lane += (module + each.removeprefix(path.stem) for each in inside)
    if not standalone and not on_cloud:
        raise LabError(f"No module in tests/lab matches {' or '.join(wanted)}.")
    return standalone, on_cloud


class Lanes(contextlib.ExitStack):
    def __init__(self) -> None:
        super().__init__()
        self._running: list[tuple[subprocess.Popen[bytes], Path]] = []

    def start(self, modules: Sequence[str], launcher: Sequence[str] = ()) -> None:
        if modules:
            counts = Path(self.enter_context(tempfile.TemporaryDirectory()), "counts")
            python = [BIN / "python", "-W", "ignore"]
            runner = [*python, "-m", "testbed.lab.runner", counts, *modules]
            process = subprocess.Popen([*launcher, *runner], cwd=CHECKOUT)
            self.callback(process.wait)
            self.callback(process.kill)
            self._running.append((process, counts))

    def report(self, other_failures: int = 0) -> int:
        """Wait for every lane, print the totals and return an exit status."""
        total = collections.Counter(failed=other_failures)
        for process, counts in self._running:
            if process.wait() == 0 and counts.exists():
                total.update(json.loads(counts.read_text()))
            else:
                print(f"A test runner died with status {process.returncode}")
                total["failed"] += 1
        skipped = f", {total['skipped']} skipped" if total["skipped"] else ""
        print(
            f"{total['passed']} passed, {total['failed']} failed{skipped}", flush=True
        )
        return 0 if total["passed"] and not total["failed"] else 1
