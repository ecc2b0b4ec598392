# Importing this first lets nova choose eventlet or native threads, by
# OS_NOVA_DISABLE_EVENTLET_PATCHING, before anything else starts a thread.
import nova.tests.functional  # noqa: F401
