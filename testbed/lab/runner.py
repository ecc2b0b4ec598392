"""Runs test modules in one process: runner COUNTS_FILE MODULE..."""

import collections
from collections.abc import Iterator
import json
from pathlib import Path
import sys
import time
import unittest


class Result(unittest.TestResult):
    """Prints whole lines, because another runner shares the terminal."""

    def __init__(self) -> None:
        super().__init__()
        self.counts: collections.Counter[str] = collections.Counter()
        self._since = time.monotonic()

    def _record(self, outcome: str, test: unittest.TestCase, detail: str = "") -> None:
        self.counts[outcome] += 1
        seconds, self._since = time.monotonic() - self._since, time.monotonic()
        line = f"{outcome:8}{seconds:4.0f} s  {test.id().removeprefix('tests.lab.')}"
        print(f"{line}\n{detail}".rstrip(), flush=True)

    def addSuccess(self, test):
        self._record("passed", test)

    def addSkip(self, test, reason):
        self._record("skipped", test, reason)

    def addError(self, test, err):
        super().addError(test, err)
        self._record("failed", test, self.errors[-1][1])

    addFailure = addError

    def addSubTest(self, test, subtest, err):
        if err:
            self.addError(subtest, err)

    def addExpectedFailure(self, test, err):
        self._record("skipped", test, "expected failure")

    def addUnexpectedSuccess(self, test):
        self._record("failed", test, "unexpected success")


def _cases(suite: unittest.TestSuite) -> Iterator[unittest.TestCase]:
    for test in suite:
        yield from _cases(test) if isinstance(test, unittest.TestSuite) else [test]


def main(counts_file: str, *modules: str) -> None:
    cases = _cases(unittest.defaultTestLoader.loadTestsFromNames(modules))
    # See LabTestCase.stage. The sort is stable, so classes stay together.
    ordered = sorted(cases, key=lambda case: getattr(case, "stage", 0))
    result = Result()
    unittest.TestSuite(ordered).run(result)
    Path(counts_file).write_text(json.dumps(result.counts))


if __name__ == "__main__":
    main(*sys.argv[1:])
