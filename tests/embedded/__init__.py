"""A cloud in one process, for functional tests, the demo and benchmarks.

Nova and placement are real. Libvirt is nova's simulation, and drives are files.
"""

import gc
import warnings

with warnings.catch_warnings():
    # Nova's dependencies fill a screen with these before the demo's first line.
    warnings.simplefilter("ignore")
    import tests.functional  # noqa: F401

# With nova imported, the default spends a sixth of the time collecting.
gc.set_threshold(50_000, 20, 20)
