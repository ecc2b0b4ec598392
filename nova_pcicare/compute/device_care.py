"""Assembles the care of one-time-use devices for one compute service."""

from typing import Any

import nova.conf
import nova.context
from nova.pci import whitelist
from oslo_log import log as logging
from oslo_serialization import jsonutils

from nova_pcicare.cleaners.roster import Roster
from nova_pcicare.compute import device_spec, notifications
from nova_pcicare.compute.backstop import Backstop
from nova_pcicare.compute.claims import ClaimHooks
from nova_pcicare.compute.libvirt_view import LibvirtView
from nova_pcicare.compute.nova_host import NovaHost
from nova_pcicare.compute.updates import UpdateHooks
from nova_pcicare.devices import metrics, observer
from nova_pcicare.devices.gate import Gate
from nova_pcicare.devices.loop import Loop
from nova_pcicare.devices.policy import Policy
from nova_pcicare.devices.reconciler import Reconciler

CONF = nova.conf.CONF
LOG = logging.getLogger(__name__)


class DeviceCare:
    def __init__(self, driver: Any) -> None:
        """Raise ``SettingsError`` before any hook is in place."""
        manager = driver.virtapi._compute
        policy = Policy.from_conf(CONF, manager.host)
        roster = Roster.from_conf(CONF)
        policy.prepare_state_dir()
        specs = whitelist.Whitelist(CONF.pci.device_spec)
        self._has_devices = any(map(device_spec.is_one_time_use, specs.specs))
        if self._has_devices:
            _check_pci_settings(driver, specs)

        context = nova.context.get_admin_context()
        self._notifications = notifications.Notifications(manager.host, context)
        observers = [self._notifications, *metrics.from_conf(CONF)]
        self._host = NovaHost(manager, LibvirtView(driver), context)
        self.reconciler = Reconciler(
            self._host, roster, policy, observer.Several(observers)
        )
        self._loop = Loop(self.reconciler)
        register = self.reconciler.register
        gate = Gate(register)
        self.backstop = Backstop(self._host, gate)
        claims = ClaimHooks(self._host, gate, self._wake, self._doubt)
        claims.install()
        UpdateHooks(self._host, register, claims, self._start).install()

    def stop(self) -> None:
        self._loop.stop()
        self._notifications.close()

    def guest_went(self, server_uuid: str) -> None:
        """Nova does not free the devices of every guest that it destroys."""
        for address, owner in self.reconciler.register.owners.copy().items():
            if owner == server_uuid:
                self._wake(address)

    def _start(self) -> None:
        # Not in init_host: the PCI tracker comes with the first resource update.
        if self._has_devices:
            self._loop.start()

    def _doubt(self, address: str) -> None:
        if address in self.reconciler.register.vetted:
            self.reconciler.doubt(address)

    def _wake(self, address: str) -> None:
        if address in self.reconciler.register.vetted:
            self.reconciler.schedule.wake(address)


def _check_pci_settings(driver: Any, specs: Any) -> None:
    host_devices = jsonutils.loads(driver._get_pci_passthrough_devices())
    for mistake in device_spec.mistakes(specs, host_devices):
        raise mistake
    if not CONF.filter_scheduler.pci_in_placement:
        LOG.warning(
            "[filter_scheduler] pci_in_placement is off here. Set it to true for "
            "the API, conductor, scheduler and computes: without it the scheduler "
            "ignores that a one-time-use device is reserved, and builds fail."
        )
