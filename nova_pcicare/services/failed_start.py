"""Ends a nova-compute whose start has failed.

Nova 34 has by then given futurist a task that never returns, and futurist waits for
it at exit. The process would linger, and its supervisor would take it for running.
"""

import atexit
import logging
import os
import sys


def exit_if_it_fails() -> None:
    # The last to be registered runs first.
    atexit.register(_exit_after_an_uncaught_error)


def _exit_after_an_uncaught_error() -> None:
    if hasattr(sys, "last_value"):
        logging.shutdown()
        os._exit(1)
