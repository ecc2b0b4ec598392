"""Runs the embedded cloud outside a test runner."""

import contextlib
import logging
import warnings


@contextlib.contextmanager
def running(cloud_class, **attributes):
    # Nova's harness logs to the terminal between its fixtures.
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    named = type(
        cloud_class.__name__, (cloud_class,), {"runTest": _unused, **attributes}
    )
    cloud = named("runTest")
    try:
        cloud.setUp()
        yield cloud
    finally:
        while cloud._cleanups:
            function, arguments, keywords = cloud._cleanups.pop()
            function(*arguments, **keywords)


def _unused(cloud):
    raise NotImplementedError
