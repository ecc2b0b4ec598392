"""Assembles the care of one-time-use devices for one compute service."""

import os
from typing import Any

import nova.conf
import nova.context
from nova.pci import whitelist
from oslo_log import log as logging
from oslo_serialization import jsonutils

from nova_pcicare import text, typos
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

#: How long a claim waits for the dry run to give a drive back.
_HANDBACK_TIMEOUT = 10


class DeviceCare:
    def __init__(self, driver: Any) -> None:
        """Raise ``SettingsError`` before any hook is in place."""
        manager = driver.virtapi._compute
        policy = Policy.from_conf(CONF, manager.host)
        roster = Roster.from_conf(CONF)
        typos.refuse(CONF, cleaners_loaded=True)
        addresses = _one_time_use_addresses(driver)
        if addresses:
            policy.check_state_dir()

        context = nova.context.get_admin_context()
        self._notifications = notifications.Notifications(manager.host, context)
        observers = [self._notifications, *metrics.from_conf(CONF)]
        self._host = NovaHost(manager, LibvirtView(driver), context, addresses)
        self.reconciler = Reconciler(
            self._host, roster, policy, observer.Several(observers)
        )
        self._loop = Loop(self.reconciler)
        # Drives that have all gone are still on the books.
        self._has_devices = bool(addresses) or os.path.exists(
            self.reconciler.ledger.path
        )
        register = self.reconciler.register
        gate = Gate(register)
        self.backstop = Backstop(self._host, register)
        claims = ClaimHooks(self._host, gate, self._wake, self._doubt, self._taken)
        claims.install()
        UpdateHooks(self._host, register, claims, self._start).install()
        _announce(policy, roster, len(addresses))

    def stop(self) -> None:
        self._loop.stop()
        self._notifications.close()

    def guest_went(self, server_uuid: str) -> None:
        """Nova does not free the devices of every guest that it destroys."""
        for address, owner in self.reconciler.register.owners.copy().items():
            if owner == server_uuid:
                self._wake(address)

    def guest_ran(self, server_uuid: str) -> None:
        self.reconciler.unstarted.discard(server_uuid)

    def _taken(self, server_uuid: str, addresses: list[str], is_build: bool) -> None:
        reconciler = self.reconciler
        # Only a dry run can be at work on a device that a server is given.
        reconciler.crew.stop(_HANDBACK_TIMEOUT, only=addresses)
        owners = reconciler.register.owners
        first_here = server_uuid not in owners.values()
        reconciler.unstarted.intersection_update(owners.values())
        owners.update(dict.fromkeys(addresses, server_uuid))
        if is_build and first_here:
            reconciler.unstarted.add(server_uuid)
        else:
            reconciler.unstarted.discard(server_uuid)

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


def _announce(policy: Policy, roster: Roster, devices: int) -> None:
    if policy.observe_only:
        erasing = "Nothing will be erased or protected: observe_only is set"
    elif not (devices and roster.cleaners):
        erasing = "Nothing will be erased"
    else:
        erasing = "Released devices WILL BE ERASED"
        erasing += ", and so will new ones" if policy.clean_new_devices else ""
    LOG.info(
        "nova-pcicare is on for one-time-use devices (%d here; cleaners: %s) and "
        "shared storage (shared_disk_provider: %s). %s.",
        devices,
        ", ".join(roster.cleaners) or "none",
        text.one_line(CONF.pcicare.shared_disk_provider),
        erasing,
    )


def _one_time_use_addresses(driver: Any) -> list[str]:
    specs = whitelist.Whitelist(CONF.pci.device_spec)
    if not any(map(device_spec.is_one_time_use, specs.specs)):
        return []
    host_devices = jsonutils.loads(driver._get_pci_passthrough_devices())
    for mistake in device_spec.mistakes(specs, host_devices):
        raise mistake
    if not CONF.filter_scheduler.pci_in_placement:
        LOG.warning(
            "[filter_scheduler] pci_in_placement is off here. Set it to true for "
            "the API, conductor, scheduler and computes: without it the scheduler "
            "ignores that a one-time-use device is reserved, and builds fail."
        )
    return [
        device["address"]
        for device in host_devices
        if device_spec.is_one_time_use(device_spec.spec_of(specs, device))
    ]
