"""A cloud in one process, for functional tests, the demo and benchmarks.

Nova and placement are real. Libvirt is nova's simulation, and drives are files.
"""

import tests.functional  # noqa: F401
