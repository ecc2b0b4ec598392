"""A cloud in one process, for functional tests, the demo and benchmarks.

Nova and placement are real. Libvirt is nova's simulation, and drives are files.
"""

import gc
import logging
import warnings

with warnings.catch_warnings():
    # Nova's dependencies fill a screen with these before the demo's first line.
    warnings.simplefilter("ignore")
    # Importing these first lets nova choose eventlet or native threads, by
    # OS_NOVA_DISABLE_EVENTLET_PATCHING, before anything else uses threading.
    import nova.tests.functional

    # isort: split
    # In nova 32 it is this one that chooses.
    import nova.test  # noqa: F401

# Nova's harness ends its thread pools after it has stopped capturing the log.
logging.getLogger("nova.thread_pool_factory").setLevel(logging.WARNING)
# With nova imported, the default spends a sixth of the time collecting.
gc.set_threshold(50_000, 20, 20)
