"""Checks of a compute host's one-time-use devices."""

from collections.abc import Sequence
import os
import pathlib
import shlex

import nova.conf
from oslo_privsep import priv_context

from nova_pcicare import errors, privsep
from nova_pcicare.cleaners.base import Device
from nova_pcicare.cleaners.registry import Registry
from nova_pcicare.conf import devices as options
from nova_pcicare.devices import this_host
from nova_pcicare.devices.ledger.database import Ledger
from nova_pcicare.devices.nova_host import device_spec, migration_address
from nova_pcicare.devices.rules import qualification
from nova_pcicare.devices.rules.drive import Drive
from nova_pcicare.devices.rules.settings import Settings
from nova_pcicare.devices.rules.states import State
from nova_pcicare.findings import Findings, failure, skipped, warning
from nova_pcicare.hardware import host_udev, writer_lock
from nova_pcicare.privsep import pci, signatures
from nova_pcicare.transfer import tls

CONF = nova.conf.CONF

_NO_DEVICES = "this host has no one-time-use device"
_SHARED_FILE_SYSTEMS = ("nfs", "cifs", "smb", "ceph", "fuse.ceph", "fuse.gluster", "9p")
_FLEETING_FILE_SYSTEMS = ("tmpfs", "ramfs", "overlay")
_BLANK_DISK_BYTES = 1 << 20


def pci_settings() -> Findings:
    ours = this_host.has_one_time_use_specs()
    if not CONF.filter_scheduler.pci_in_placement and (ours or CONF.pci.alias):
        yield (failure if ours else warning)(
            "The scheduler ignores that a one-time-use device is reserved. Set "
            "[filter_scheduler] pci_in_placement = true for every nova service."
        )
    if ours:
        mistakes = device_spec.mistakes(this_host.whitelist(), this_host.functions())
        yield from map(failure, mistakes)
    if ours and this_host.runs_libvirt_compute() and not this_host.devices():
        yield warning(
            "No device of this host matches a one_time_use entry. Compare "
            "[pci] device_spec with 'lspci -Dnn'."
        )


def cleaners() -> Findings:
    registry = Registry.from_conf(CONF)
    if not this_host.devices():
        yield skipped(_NO_DEVICES)
    for device in this_host.devices():
        if registry.name_for(device) is None:
            yield failure(
                f"No cleaner supports {device.address}, so it stays reserved after "
                "use. Set [pcicare] cleaner_command, or add one to [pcicare] cleaners."
            )


def privileged_daemon() -> Findings:
    needy = {device.address for device in this_host.privileged_devices()}
    if not needy:
        yield skipped("no device here has a cleaner that needs it")
        return
    # Here, because nova.utils brings in much that the other checks do not need.
    from nova import utils

    priv_context.init(root_helper=shlex.split(utils.get_root_helper()))
    accepted = set(privsep.check())
    for address in sorted(needy - accepted):
        yield failure(
            f"The privileged daemon does not take {address} for one-time-use. Give "
            "it nova-compute's configuration, in [pcicare_privsep] helper_command."
        )
    for address in sorted(needy & accepted):
        if nodes := privsep.forbidden_nodes(address):
            yield failure(
                f"The privileged daemon may not open {', '.join(nodes)}, so {address} "
                "waits. Make the container privileged, or allow it these devices."
            )


def host_access() -> Findings:
    """Find what a container lacks of its host, without touching a device."""
    if not this_host.devices():
        yield skipped(_NO_DEVICES)
        return
    devices = this_host.privileged_devices()
    yield from _sysfs(devices)
    if any(map(this_host.is_drive, devices)):
        yield from _drives()
    metrics = CONF.pcicare.metrics_file
    if metrics and not os.access(pathlib.Path(metrics).parent, os.W_OK):
        yield failure(
            "[pcicare] metrics_file cannot be written, so nova-compute will not start. "
            f"Create or mount the directory of {metrics}, and let nova's user write "
            "to it."
        )


def _sysfs(devices: Sequence[Device]) -> Findings:
    registry = Registry.from_conf(CONF)
    rebound = [device for device in devices if device.pci_class == pci.NVME_CLASS]
    reset = [device for device in devices if "reset" in registry.step_names(device)]
    if rebound and not (this_host.PCI_DEVICES.parent / "drivers/nvme").exists():
        yield failure(
            "The nvme module is not loaded, so NVMe drives wait. Run 'modprobe nvme' "
            "on the host, and list it in /etc/modules-load.d."
        )
    if any(
        os.statvfs(this_host.sysfs(device.address)).f_flag & os.ST_RDONLY
        for device in rebound + reset
    ):
        yield failure(
            "/sys is read-only, so no device can be bound to a driver or reset. Make "
            "the container privileged, or mount the host's /sys writable."
        )


def _drives() -> Findings:
    try:
        signatures.find(lambda offset, length: bytes(length), _BLANK_DISK_BYTES)
    except errors.HostFault as error:
        yield failure(error)
    # There is one devtmpfs, so any mount of it shows the host's devices.
    if this_host.file_system(pathlib.Path("/dev")) != "devtmpfs":
        yield failure(
            "/dev is not the host's, so a drive that changes drivers never appears "
            "in it. Mount the host's /dev in the container."
        )
    if problem := host_udev.out_of_reach():
        yield failure(problem)
    if not host_udev.sees_hosts_processes():
        yield warning(
            "This is not the host's PID namespace, so some of the host's mounts "
            "cannot be listed, and only an exclusive open finds a drive in use. Share "
            "it with the container if your installer can."
        )


def copies() -> Findings:
    first, last = options.copy_ports(CONF)
    if not any(device.pci_class == pci.NVME_CLASS for device in this_host.devices()):
        yield skipped("this host has no one-time-use NVMe drive")
        return
    try:
        tls.listen(migration_address.find(), first, last).close()
    except OSError as error:
        yield failure(f"No cold migration can copy a drive from this host: {error}.")


def iommu() -> Findings:
    if not this_host.devices():
        yield skipped(_NO_DEVICES)
    for device in this_host.devices():
        if not (this_host.sysfs(device.address) / "iommu_group").exists():
            yield failure(
                f"{device.address} is in no IOMMU group, so every spawn with it "
                "fails. Enable VT-d or AMD-Vi in the firmware, and on Intel boot "
                "with intel_iommu=on."
            )
    ours = [device.address for device in this_host.devices()]
    offered = [found["address"] for found, _ in this_host.offered()]
    groups = {at: this_host.iommu_group(at) for at in offered}
    yield from map(warning, device_spec.shared_groups(ours, groups))


def udev_rule_removed() -> Findings:
    if host_udev.RULE.exists():
        yield failure(
            f"{host_udev.RULE} still hides the contents of this host's one-time-use "
            "drives. Take devices out of [pcicare] features and restart nova-compute, "
            "or delete the file once the stock driver runs."
        )


def state_directory() -> Findings:
    if not this_host.runs_libvirt_compute():
        yield skipped("this is not a libvirt compute host")
        return
    path = pathlib.Path(os.path.realpath(_settings().state_dir))
    kind = this_host.file_system(path)
    fix = "Set [pcicare] state_dir to local, persistent storage."
    if kind.startswith(_SHARED_FILE_SYSTEMS):
        yield failure(f"{path} is on {kind}, where locks cannot be trusted. {fix}")
    if kind in _FLEETING_FILE_SYSTEMS:
        yield warning(f"{path} is on {kind}, so a restart may lose the ledger. {fix}")
    names = sorted(ledger.stem for ledger in path.glob("*.sqlite"))
    if names and CONF.host not in names:
        yield warning(
            f"{path} has no ledger for the host {CONF.host}, but has one for "
            f"{', '.join(names)}. If that is this host, as in a new container, set "
            "[DEFAULT] host to that name."
        )
    _in_ledger()


def running_erases() -> Findings:
    for drive in _in_ledger():
        writing = writer_lock.is_held(_settings().lock_path(drive.address))
        if writing and drive.copy and drive.state is State.IN_USE:
            yield failure(f"{drive.address} is being copied. Wait for its migration.")
        elif writing or qualification.is_erasing(drive):
            yield failure(
                f"{drive.address} is being erased. Wait for it with "
                f"'nova-pcicare device clean --wait {drive.address}'."
            )
        elif drive.present and drive.state not in (State.CLEAN, State.UNMANAGED):
            yield warning(
                f"{drive.address} is {drive.state.value}, and stock nova will "
                "neither clean nor unreserve it."
            )


def _settings() -> Settings:
    return Settings.from_conf(CONF, CONF.host)


def _in_ledger() -> list[Drive]:
    settings = _settings()
    ledger = Ledger(settings.state_dir, settings.host, settings.history_per_device)
    if not ledger.path.exists():
        return []
    with ledger.reading() as tables:
        return list(tables.in_slots().values())
