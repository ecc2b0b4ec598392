"""A start that fails ends the process, although nova leaves a task running."""

import subprocess
import sys

import testtools

START = """
import threading, futurist
from nova_pcicare.services import failed_start

failed_start.exit_if_it_fails()
running = threading.Event()
futurist.ThreadPoolExecutor().submit(lambda: (running.set(), threading.Event().wait()))
running.wait()
raise ValueError("a bad setting")
"""
STOP = """
from nova_pcicare.services import failed_start

failed_start.exit_if_it_fails()
"""


class FailedStartTest(testtools.TestCase):
    def ending_of(self, program):
        command = [sys.executable, "-W", "ignore", "-c", program]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120)
        return done.returncode, done.stderr.splitlines()[-1:]

    def test_it_exits_with_the_error(self):
        self.assertEqual((1, ["ValueError: a bad setting"]), self.ending_of(START))

    def test_an_ordinary_stop_is_left_alone(self):
        self.assertEqual((0, []), self.ending_of(STOP))
