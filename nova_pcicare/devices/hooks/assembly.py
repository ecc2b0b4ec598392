"""Switches the care of one-time-use devices on, for one compute service."""

import dataclasses
import os
import pathlib
from typing import Any

import nova.conf
import nova.context
from nova.pci import whitelist
from oslo_log import log as logging
from oslo_serialization import jsonutils

from nova_pcicare import errors
from nova_pcicare.boundary import patching, releases, tracker
from nova_pcicare.boundary.contract import LIBVIRT
from nova_pcicare.cleaners.registry import Registry
from nova_pcicare.conf import devices as options
from nova_pcicare.devices import metrics
from nova_pcicare.devices.hooks import healing, reserved_moves
from nova_pcicare.devices.hooks.broken_moves import BrokenMoveHooks
from nova_pcicare.devices.hooks.claims import ClaimHooks
from nova_pcicare.devices.hooks.copied_drives import CopiedDriveHooks
from nova_pcicare.devices.hooks.guests import GuestHooks
from nova_pcicare.devices.hooks.kept_drives import KeptDriveHooks
from nova_pcicare.devices.hooks.notifications import Notifications
from nova_pcicare.devices.hooks.pci_tracker import PciTrackerHooks
from nova_pcicare.devices.hooks.updates import UpdateHooks
from nova_pcicare.devices.nova_host import device_spec
from nova_pcicare.devices.nova_host.adapter import NovaHost
from nova_pcicare.devices.nova_host.libvirt_view import LibvirtView
from nova_pcicare.devices.nova_host.server_events import ServerEvents
from nova_pcicare.devices.rules.settings import Settings
from nova_pcicare.devices.service import DeviceService

CONF = nova.conf.CONF
LOG = logging.getLogger(__name__)

USES = (f"{LIBVIRT}._get_pci_passthrough_devices()",)


class Devices:
    def __init__(self, driver: Any) -> None:
        """Raise ``SettingsError`` before any hook is in place."""
        manager = tracker.manager_of(driver)
        settings = dataclasses.replace(
            Settings.from_conf(CONF, manager.host),
            nova_reserves=releases.has_one_time_use(),
        )
        options.copy_ports(CONF)
        cleaners = Registry.from_conf(CONF)
        addresses = _one_time_use_addresses(driver)
        if addresses:
            _check_state_dir(settings.state_dir)

        context = nova.context.get_admin_context()
        observers = metrics.from_conf(CONF, settings)
        host = NovaHost(manager, LibvirtView(driver), context, addresses)
        tells_tenants = CONF.pcicare.server_events and not settings.observe_only
        listeners = [
            Notifications(manager.host, context),
            ServerEvents(context, enabled=tells_tenants),
        ]
        self.service = service = DeviceService(
            host, cleaners, settings, observers, listeners=listeners
        )
        #: For the log at start-up.
        self.summary = _summary(settings, cleaners, len(addresses))

        pci = PciTrackerHooks(host, service)
        patching.on_classes(healing)
        patching.on_objects(reserved_moves, manager.rt.reportclient)
        patching.on_objects(ClaimHooks(host, service, pci), manager.rt)
        patching.on_objects(UpdateHooks(host, service, pci), manager.rt)
        patching.on_objects(GuestHooks(host, service), driver)
        patching.on_objects(KeptDriveHooks(host, service), manager, manager.rt, driver)
        patching.on_objects(CopiedDriveHooks(manager, host, service), driver)
        if service.enforcing:
            patching.on_objects(BrokenMoveHooks(host), manager)

    def stop(self) -> None:
        self.service.stop()


def _summary(settings: Settings, cleaners: Registry, devices: int) -> str:
    if settings.observe_only:
        erasing = "Nothing will be erased or protected: observe_only is set"
    elif not (devices and cleaners.by_name):
        erasing = "Nothing will be erased"
    else:
        erasing = "Released devices WILL BE ERASED"
        erasing += ", and so will new ones" if settings.clean_new_devices else ""
    names = ", ".join(cleaners.by_name) or "none"
    return f"One-time-use devices: {devices}; cleaners: {names}. {erasing}."


def _check_state_dir(state_dir: pathlib.Path) -> None:
    """Refuse a path that can never work. For other faults, the drives wait."""
    for path in (state_dir, *state_dir.parents):
        if os.path.exists(path) and not os.path.isdir(path):
            raise errors.SettingsError(
                "[pcicare] state_dir",
                f"cannot create {state_dir}, because {path} is a file",
                "Make it a directory that nova's user can write, or name another",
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
    found = {one["address"]: device_spec.spec_of(specs, one) for one in host_devices}
    addresses = [at for at in found if device_spec.is_one_time_use(found[at])]
    libvirt = LibvirtView(driver)
    groups = {at: libvirt.iommu_group(at) for at in found if found[at]}
    for problem in device_spec.shared_groups(addresses, groups):
        LOG.warning("%s", problem)
    return addresses
