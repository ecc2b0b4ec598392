# Importing these first lets nova choose eventlet or native threads, by
# OS_NOVA_DISABLE_EVENTLET_PATCHING, before anything else uses threading.
import nova.tests.functional

# isort: split
# In nova 32 it is this one that chooses.
import nova.test  # noqa: F401

# isort: split
import logging

from tests import shortcuts

# Nova's harness ends its thread pools after it has stopped capturing the log.
logging.getLogger("nova.thread_pool_factory").setLevel(logging.WARNING)


def load_tests(loader, tests, pattern):
    tests.addTests(loader.discover(__path__[0], pattern))
    shortcuts.take()
    return tests
