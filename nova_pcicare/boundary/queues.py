"""Removes the queue that a host leaves on RabbitMQ when it no longer runs the plugin.

Such a queue never expires, and makes the host look silent and not unprotected.
"""

import logging
from typing import Any

from nova_pcicare.boundary import messaging

LOG = logging.getLogger(__name__)


def remove_if_abandoned(transport: Any, host: str) -> bool:
    """Say whether nova-compute runs there without listening to us.

    We listen before nova does, and stop after it, so a restart never looks like that.
    """
    ours = f"{messaging.TOPIC}.{host}"
    try:
        # Oslo.messaging has no public way to look at a queue. A connection for
        # listening is not pooled, so a channel that the broker closes harms nothing.
        with transport._driver._get_connection("listen", retry=0) as connection:
            channel = connection.channel

            def listeners(queue: str) -> int:
                return int(channel.queue_declare(queue, passive=True).consumer_count)

            if not listeners(f"compute.{host}") or listeners(ours):
                return False
            channel.queue_delete(ours)
    except Exception:
        LOG.debug("Cannot look at the queues of %s", host, exc_info=True)
        return False
    return True
