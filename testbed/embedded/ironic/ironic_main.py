"""Runs Ironic, in its own environment, with fake hardware that a test can stall.

A file named ``<node>.<gate>`` in the working directory decides what the hardware
does. Ironic's API, conductor, locks and state machine are untouched.
"""

import contextlib
import os
import pathlib
import signal
import sys
import threading
import time

from oslo_utils import netutils

# The defaults of Ironic's options would ask the kernel for a route outside.
netutils.get_my_ipv4 = lambda: "127.0.0.1"
netutils.get_my_ipv6 = lambda: "::1"

from ironic.command import singleprocess  # noqa: E402
from ironic.common import policy, states  # noqa: E402
from ironic.db.sqlalchemy import models  # noqa: E402
from ironic.drivers.modules import fake  # noqa: E402
import pecan  # noqa: E402
import sqlalchemy  # noqa: E402


def gate(task, name):
    return pathlib.Path(f"{task.node.uuid}.{name}")


def stall(task, name):
    while gate(task, name).exists():
        time.sleep(0.02)


def prepare_cleaning(interface, task):
    stall(task, "cleaning")
    with contextlib.suppress(FileNotFoundError):
        time.sleep(float(gate(task, "seconds").read_text()))
    return states.CLEANWAIT if gate(task, "ramdisk").exists() else None


def get_power_state(interface, task):
    stall(task, "power")
    return task.node.power_state


class AsBehindKeystone:
    """Has Ironic apply its policy to each request that has Keystone's headers."""

    def __init__(self, conf):
        self._conf = conf

    def __getattr__(self, name):
        with contextlib.suppress(AttributeError):
            if name == "auth_strategy" and "X-Roles" in pecan.request.headers:
                return "keystone"
        return getattr(self._conf, name)


def authorize(rule, *args, authorize=policy.authorize, **kwargs):
    """Stand in for a site's policy file, which lets one more role mark a node."""
    roles = pecan.request.headers.get("X-Roles", "")
    if rule.endswith("update:instance_uuid") and "deployer" in roles:
        return True
    return authorize(rule, *args, **kwargs)


def end_with_parent():
    os.read(0, 1)
    os.killpg(0, signal.SIGKILL)


fake.FakeDeploy.prepare_cleaning = prepare_cleaning
fake.FakePower.get_power_state = get_power_state
policy.authorize = authorize
policy.CONF = AsBehindKeystone(policy.CONF)

if __name__ == "__main__":
    models.Base.metadata.create_all(sqlalchemy.create_engine("sqlite:///ironic.db"))
    threading.Thread(target=end_with_parent, daemon=True).start()
    sys.exit(singleprocess.main())
