"""A node that Ironic has freed reaches placement only at its service's next poll."""

from collections.abc import Callable
import time
from typing import Any

from nova import exception
import nova.conf

from nova_pcicare import conf

CONF = nova.conf.CONF
conf.register(CONF)

ASK_EVERY = 1


def wait_for_node(select: Callable[[], Any]) -> Any:
    """Ask the scheduler until it finds a node, or ``ironic_node_wait`` is over."""
    deadline = time.monotonic() + CONF.pcicare.ironic_node_wait
    while True:
        try:
            return select()
        except exception.NoValidHost:
            if (left := deadline - time.monotonic()) <= 0:
                raise
        time.sleep(min(left, ASK_EVERY))
