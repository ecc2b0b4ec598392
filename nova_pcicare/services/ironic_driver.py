"""``compute_driver = pcicare.IronicDriver``"""

from typing import Any

import nova.conf
from nova.virt.ironic import driver
from oslo_log import log as logging

from nova_pcicare import conf
from nova_pcicare.conf import typos
from nova_pcicare.services import listener, startup, usage

CONF = nova.conf.CONF
conf.register(CONF)
LOG = logging.getLogger(__name__)


class IronicDriver(driver.IronicDriver):  # type: ignore[misc]
    pcicare: Any = None
    pcicare_listener: Any = None

    def init_host(self, host: str, *args: Any, **kwargs: Any) -> None:
        parts = startup.load(CONF, startup.IRONIC, use_of=usage.on_this_host)
        typos.refuse(CONF)
        super().init_host(host, *args, **kwargs)
        if "ironic" in parts:
            self.pcicare = parts["ironic"][0].DriverHooks(self)
        self.pcicare_listener = listener.Listener(host, parts, self.pcicare)
        LOG.info("nova-pcicare has started. %s", startup.summary(CONF, parts))

    def cleanup_host(self, host: str, *args: Any, **kwargs: Any) -> None:
        if self.pcicare:
            self.pcicare.stop()
        super().cleanup_host(host, *args, **kwargs)
        if self.pcicare_listener:
            self.pcicare_listener.stop()
