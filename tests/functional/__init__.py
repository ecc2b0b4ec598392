# Importing these first lets nova choose eventlet or native threads, by
# OS_NOVA_DISABLE_EVENTLET_PATCHING, before anything else uses threading.
import nova.tests.functional

# isort: split
# In nova 32 it is this one that chooses.
import nova.test  # noqa: F401
