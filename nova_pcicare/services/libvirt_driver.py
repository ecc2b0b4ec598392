"""``compute_driver = pcicare.LibvirtDriver``"""

from typing import Any

import nova.conf
from nova.virt.libvirt import driver
from oslo_log import log as logging

from nova_pcicare import conf, errors, privsep
from nova_pcicare.conf import typos
from nova_pcicare.hardware import host_udev
from nova_pcicare.services import failed_start, listener, startup, usage

CONF = nova.conf.CONF
conf.register(CONF)
LOG = logging.getLogger(__name__)


class LibvirtDriver(driver.LibvirtDriver):  # type: ignore[misc]
    pcicare_devices: Any = None
    pcicare_pool: Any = None
    pcicare_listener: Any = None

    def init_host(self, host: str, *args: Any, **kwargs: Any) -> None:
        parts = startup.load(CONF, startup.LIBVIRT, use_of=usage.on_this_host)
        failed_start.exit_if_it_fails()
        super().init_host(host, *args, **kwargs)
        erasing = "Nothing will be erased."
        if "devices" in parts:
            self.pcicare_devices = parts["devices"][0].Devices(self)
            erasing = self.pcicare_devices.summary
        else:
            _remove_udev_rule()
        # After the cleaners are loaded, since others' may register options.
        typos.refuse(CONF, cleaners_loaded="devices" in parts)
        if "pools" in parts:
            self.pcicare_pool = parts["pools"][0].PoolHooks(self)
        service = self.pcicare_devices and self.pcicare_devices.service
        self.pcicare_listener = listener.Listener(
            host, parts, service, self.pcicare_pool
        )
        LOG.info(
            "nova-pcicare has started. %s %s", startup.summary(CONF, parts), erasing
        )

    def cleanup_host(self, host: str, *args: Any, **kwargs: Any) -> None:
        if self.pcicare_devices:
            self.pcicare_devices.stop()
        super().cleanup_host(host, *args, **kwargs)
        if self.pcicare_listener:
            self.pcicare_listener.stop()


def _remove_udev_rule() -> None:
    try:
        if host_udev.RULE.exists():
            privsep.remove_udev_rule()
    except errors.PciCareError as error:
        LOG.warning("Delete %s by hand. %s", host_udev.RULE, error)
