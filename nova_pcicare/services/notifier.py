"""The ``pcicare`` notification driver. It sends nothing, and loads our hooks.

It is the one plug-in point that nova's API, conductor and scheduler all load.
"""

import logging
import sys
from typing import Any

from oslo_messaging.notify import notifier

LOG = logging.getLogger(__name__)


class HooksNotInstalled(AssertionError):
    """Stevedore lets this one kind of Exception through."""


def _needs_hooks() -> bool:
    """An installer's ``nova-manage db sync`` and the like must always run.

    Only its placement commands can do harm without us: they delete a pool's disks.
    """
    return "nova.cmd.manage" not in sys.modules or "placement" in sys.argv[1:]


class HookLoader(notifier.Driver):  # type: ignore[misc]
    announced = False

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._summary = ""
        needed = _needs_hooks()
        # Stevedore logs any Exception and carries on, which would leave the service
        # running unguarded. So even the import is in here.
        try:
            from nova_pcicare.services import controller

            self._summary = controller.install(needed)
        except Exception as error:
            if not needed:
                LOG.warning("nova-manage runs without nova-pcicare's hooks: %r", error)
                return
            # Uwsgi respawns a worker that exits, while requests wait. An exception
            # fails the application instead, and nova logs and remembers it.
            in_wsgi = "nova.api.openstack.wsgi_app" in sys.modules
            raise (HooksNotInstalled if in_wsgi else SystemExit)(
                f"nova-pcicare cannot install its controller hooks: {error!r}. Fix "
                "that, or take pcicare out of [oslo_messaging_notifications] driver."
            ) from error

    def notify(self, *args: Any, **kwargs: Any) -> None:
        # Not in __init__, which runs before nova has set logging up.
        if self._summary and not HookLoader.announced:
            HookLoader.announced = True
            LOG.info("The nova-pcicare controller hooks are active. %s", self._summary)
