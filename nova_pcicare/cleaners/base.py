"""The interface between the reconciler and a cleaner.

A cleaner is called from worker threads, for several devices at once but never
twice at once for the same one. Under eventlet these are green threads, so a
cleaner must wait with ``Job.stopping.wait``, a subprocess or privsep.
"""

from __future__ import annotations

import abc
from collections.abc import Callable, Mapping
import dataclasses
import pathlib
import threading
from typing import Any, Literal

from oslo_config import cfg

from nova_pcicare.errors import CleanFailed as CleanFailed
from nova_pcicare.errors import DeviceBusy as DeviceBusy
from nova_pcicare.errors import DeviceUnfit as DeviceUnfit
from nova_pcicare.errors import HostFault as HostFault
from nova_pcicare.errors import Interrupted as Interrupted
from nova_pcicare.errors import raise_if_not_permitted as raise_if_not_permitted

Json = Mapping[str, Any]
#: ``clear`` and ``purge`` are NIST SP 800-88's terms. A ``reset`` erases nothing
#: that we can vouch for, and an operator's command is ``unknown`` to us.
Level = Literal["purge", "clear", "reset", "unknown"]


@dataclasses.dataclass(frozen=True)
class Device:
    """A PCI function, as nova knows it."""

    #: In full and in lower case, as in ``0000:81:00.0``.
    address: str
    vendor_id: str = ""
    product_id: str = ""
    #: Six hex digits, ``010802`` for NVMe. Empty if libvirt does not say.
    pci_class: str = ""
    provider_uuid: str = ""
    #: As in placement, such as ``CUSTOM_NVME``.
    resource_class: str = ""

    @property
    def is_storage(self) -> bool:
        return self.pci_class.startswith("01")


@dataclasses.dataclass(frozen=True)
class Inspection:
    """What a look at an idle device found."""

    serial: str | None = None
    #: Names the file system, LVM or Ceph signature on it, if there is one.
    signature: str | None = None
    #: Standard placement traits that its provider should have.
    traits: frozenset[str] = frozenset()
    #: Its present layout. The ledger keeps it as the baseline only if no tenant
    #: can have changed it, or on ``device relearn``.
    layout: Json | None = None
    #: Equal to a ``Report.fingerprint`` if it has not been written to since.
    fingerprint: str | None = None


@dataclasses.dataclass(frozen=True)
class WriteCounters:
    """Counts that a drive keeps through a power cut, and that every write raises."""

    commands: int
    data_units: int


@dataclasses.dataclass(frozen=True)
class Plan:
    """How a device would be cleaned."""

    method: str
    level: Level


@dataclasses.dataclass(frozen=True)
class Job:
    """One attempt to clean one device."""

    device: Device
    #: Whoever writes to the device holds this: see ``writer_lock``.
    lock_path: pathlib.Path
    #: The serial number that the ledger expects, if it knows one.
    serial: str | None = None
    #: The layout to restore, if one was recorded.
    baseline: Json | None = None
    #: What an earlier attempt on the same tenant's data last saved. A cleaner that
    #: runs as a step, or after one, has none.
    checkpoint: Json = dataclasses.field(default_factory=dict)
    #: Replaces the checkpoint. It is on disk when this returns.
    save_checkpoint: Callable[[Json], None] = lambda checkpoint: None
    #: Takes the fraction done, from 0 to 1. Cheap enough to call often.
    report_progress: Callable[[float], None] = lambda fraction: None
    #: Set on a stop, pause or hold. Raise ``Interrupted`` within a second or two.
    stopping: threading.Event = dataclasses.field(default_factory=threading.Event)


@dataclasses.dataclass(frozen=True)
class Report:
    """What a successful clean did. It becomes the device's certificate."""

    method: str
    level: Level
    verification: str = "none"
    serial: str | None = None
    model: str | None = None
    firmware: str | None = None
    capacity_bytes: int | None = None
    traits: frozenset[str] = frozenset()
    output: str = ""
    #: Set if the device is clean but must be quarantined all the same.
    unfit_reason: str | None = None
    #: Set if the clean left noise, so that it is not later taken for data.
    fingerprint: str | None = None
    #: Replaces the recorded baseline. If a tenant may have chosen any of it, say
    #: so in the output.
    baseline: Json | None = None
    #: Counters for the certificate, such as how much the tenant wrote.
    health: Json | None = None
    #: As the clean left them. This saves a call of ``Reader.write_counters``.
    counters: WriteCounters | None = None
    #: Set with ``unfit_reason`` if the drive may only have feigned its erase.
    doubtful: bool = False


class Reader(abc.ABC):
    """The half of a cleaner that only looks. All but ``supports`` is optional."""

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        """Register and read any options of yours; an unknown one stops the service.

        Raise ``nova_pcicare.errors.SettingsError`` for a bad value.
        """
        self.conf = conf

    @abc.abstractmethod
    def supports(self, device: Device) -> bool:
        """Say, without touching the device, whether this cleaner is for it."""

    def identify(self, device: Device) -> str | None:
        """Return the serial number if it can be read at once and harmlessly.

        It is called every few seconds. A guest may be using the device, and it may
        be on ``vfio-pci``.
        """
        return None

    def read_serial(self, device: Device) -> str | None:
        """Return the serial number where ``identify`` cannot. No guest is running."""
        found = self.inspect(device)
        return found.serial if found else None

    def inspect(self, device: Device) -> Inspection | None:
        """Look at a device that no running guest has, changing no data.

        It is called for a device that is unknown or may have changed, and for
        ``device relearn``. A ``signature`` has an unknown drive held.
        """
        return None

    def write_counters(self, device: Device) -> WriteCounters | None:
        """Read them from a device that no running guest has, writing nothing."""
        return None

    def find_data(self, job: Job) -> str | None:
        """Read all of an idle device. Say where it is not blank, or return None."""
        return None


class Cleaner(Reader):
    """Subclass this. It is made once, whichever kinds of device name it."""

    @abc.abstractmethod
    def clean(self, job: Job) -> Report:
        """Clean the device, or raise one of this module's errors."""

    def plan(self, device: Device) -> Plan | None:
        """For the dry run: say what ``clean`` would do, or raise as it would."""
        return None
