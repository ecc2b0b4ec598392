"""The configured cleaners, and which of them are for which device."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
import contextlib
import dataclasses
from typing import Any

from oslo_config import cfg
from oslo_log import log as logging
import stevedore

from nova_pcicare import errors
from nova_pcicare.cleaners import base, command, disks
from nova_pcicare.cleaners.chain import Chain, Step
from nova_pcicare.cleaners.nvme import qualification
from nova_pcicare.cleaners.nvme.cleaner import NvmeCleaner
from nova_pcicare.cleaners.nvme.copying import End
from nova_pcicare.cleaners.reset import ResetCleaner
from nova_pcicare.conf import kinds
from nova_pcicare.privsep import entrypoints, pci

LOG = logging.getLogger(__name__)

ENTRY_POINT_GROUP = "nova_pcicare.cleaners"


@dataclasses.dataclass(frozen=True)
class Policy:
    """How one kind of device is cleaned."""

    kind: kinds.Kind
    #: In order of preference.
    cleaners: Sequence[Step]
    before: Sequence[Step] = ()
    after: Sequence[Step] = ()
    expected_gb: float = 0


class Registry:
    def __init__(
        self,
        cleaners: Mapping[str, base.Cleaner],
        readers: Iterable[base.Reader] = (),
        policies: Sequence[Policy] = (),
        parked_by: NvmeCleaner | None = None,
    ) -> None:
        """``readers`` look at devices whose cleaners cannot.

        ``parked_by`` moves NVMe drives to ``vfio-pci`` and back. A dry run has none.
        """
        self._parked_by = parked_by
        self.by_name = cleaners
        self._readers = list(readers)
        self._policies = policies or [
            Policy(kinds.Kind(None, None), [Step(*one) for one in cleaners.items()])
        ]

    @classmethod
    def from_conf(cls, conf: cfg.ConfigOpts) -> Registry:
        loader = _Loader(conf)
        # The last kind is [pcicare], whose mistakes the others inherit.
        policies = [loader.policy(kind) for kind in reversed(kinds.load(conf))]
        nvme = loader.loaded.get("nvme") or NvmeCleaner(conf)
        assert isinstance(nvme, NvmeCleaner)
        readers = [nvme, disks.DiskReader(conf)]
        parked_by = None if conf.pcicare.observe_only else nvme
        return cls(loader.loaded, readers, policies[::-1], parked_by)

    def policy_for(self, device: base.Device) -> Policy:
        return next(one for one in self._policies if one.kind.matches(device))

    def name_for(self, device: base.Device) -> str | None:
        cleaners = self.policy_for(device).cleaners
        return next((name for name, one in cleaners if one.supports(device)), None)

    def chain_for(self, device: base.Device) -> Chain | None:
        """A step is left out for a device that it does not support."""
        policy = self.policy_for(device)
        before, cleaners, after = (
            [step for step in steps if step.cleaner.supports(device)]
            for steps in (policy.before, policy.cleaners, policy.after)
        )
        return Chain(before, cleaners[0], after, self._prepare) if cleaners else None

    def step_names(self, device: base.Device) -> list[str]:
        chain = self.chain_for(device)
        return [step.name for step in chain.steps] if chain else []

    def identifies(self, device: base.Device) -> bool:
        return bool(self._able(device, "identify")) or self.probes(device)

    def identify(self, device: base.Device) -> str | None:
        for reader in self._able(device, "identify"):
            try:
                if serial := reader.identify(device):
                    return serial
            except Exception:
                LOG.exception("%r cannot identify %s.", reader, device.address)
        return None

    def pcie_serial(self, device: base.Device) -> str | None:
        """All that tells one NVMe drive from another while a guest has it."""
        if device.pci_class != pci.NVME_CLASS:
            return None
        found: str | None = disks.ask(entrypoints.pcie_serial, device.address)
        return found

    def probes(self, device: base.Device) -> bool:
        return bool(self._able(device, "read_serial", "inspect"))

    def read_serial(self, device: base.Device) -> str | None:
        for reader in self._able(device, "identify", "read_serial", "inspect"):
            self._prepare(reader, device)
            serial = self.identify(device) or reader.read_serial(device)
            if serial is not None:
                return serial
        return None

    def inspects(self, device: base.Device) -> bool:
        return bool(self._able(device, "inspect", "find_data") or self._resets(device))

    def inspect(self, device: base.Device) -> base.Inspection:
        """Ask any cleaner that can look, so that scripts get the same holds."""
        for reader in (*self._able(device, "inspect"), *self._resets(device)):
            self._prepare(reader, device)
            if inspection := reader.inspect(device):
                return inspection
        return base.Inspection()

    def counts_writes(self, device: base.Device) -> bool:
        return bool(self._able(device, "write_counters"))

    def stores_data(self, device: base.Device) -> bool:
        return device.is_storage or self.counts_writes(device)

    def write_counters(self, device: base.Device) -> base.WriteCounters | None:
        for reader in self._able(device, "write_counters"):
            self._prepare(reader, device)
            if counters := reader.write_counters(device):
                return counters
        return None

    def scans(self, device: base.Device) -> bool:
        return bool(self._able(device, "find_data"))

    def find_data(self, job: base.Job) -> str | None:
        for reader in self._able(job.device, "find_data"):
            self._prepare(reader, job.device)
            return reader.find_data(job)
        return None

    def qualify(self, job: base.Job, request: qualification.Request) -> base.Json:
        if nvme := self._nvme_for(job.device):
            return nvme.qualify(job, request)
        raise base.DeviceUnfit("Only NVMe drives can be qualified. Nothing was erased.")

    def copies(self, device: base.Device) -> bool:
        """Whichever cleaner erases it."""
        return self._nvme_for(device) is not None

    def copying(
        self, job: base.Job, borrow: bool
    ) -> contextlib.AbstractContextManager[End]:
        if nvme := self._nvme_for(job.device):
            return nvme.copying(job, borrow)
        raise base.DeviceUnfit("Only NVMe drives can be copied.")

    def _nvme_for(self, device: base.Device) -> NvmeCleaner | None:
        ours = (one for one in self._readers if isinstance(one, NvmeCleaner))
        return next((one for one in ours if one.supports(device)), None)

    def require_unused(self, device: base.Device) -> None:
        disks.require_unused(device)

    def park(self, device: base.Device) -> None:
        """Put an idle NVMe drive on ``vfio-pci``, where the host sees no disks."""
        if self._parked_by:
            self.require_unused(device)
            self._parked_by.park(device)

    def _prepare(self, reader: base.Reader, device: base.Device) -> None:
        """A script that found no disk on a parked drive might call it clean."""
        nvme = self._parked_by
        if nvme and reader is not nvme and device.pci_class == pci.NVME_CLASS:
            nvme.show_disks(device)
            self.require_unused(device)

    def _resets(self, device: base.Device) -> list[base.Reader]:
        """The reset cleaner reads no serial number or data, but only its baseline."""
        chain = self.chain_for(device)
        steps = chain.steps if chain else []
        return [one for _, one in steps if isinstance(one, ResetCleaner)]

    def _able(self, device: base.Device, *methods: str) -> list[base.Reader]:
        """List the readers of a managed device that implement any of these."""
        # As a guest starts at boot, its device's class may not be known yet.
        policies = (
            [self.policy_for(device)] if device.resource_class else self._policies
        )
        listed = [step.cleaner for policy in policies for step in policy.cleaners]
        if not any(cleaner.supports(device) for cleaner in listed):
            return []
        readers: dict[int, base.Reader] = {
            id(reader): reader for reader in (*listed, *self._readers)
        }
        return [
            reader
            for reader in readers.values()
            if any(_implements(reader, method) for method in methods)
            and reader.supports(device)
        ]


def _implements(reader: base.Reader, method: str) -> bool:
    inherited = (getattr(base.Reader, method), ResetCleaner.inspect)
    return getattr(type(reader), method) not in inherited


class _Loader:
    """Makes each cleaner once, whichever kinds and steps name it."""

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self._conf = conf
        self.loaded: dict[str, base.Cleaner] = {}
        none_loaded: Any = stevedore.NamedExtensionManager(ENTRY_POINT_GROUP, [])
        self._installed = {
            name.lower(): name for name in none_loaded.entry_points_names()
        }

    def policy(self, kind: kinds.Kind) -> Policy:
        with kind.blamed():
            lists = [
                [
                    self._step(kind, option, typed)
                    for typed in filter(
                        None, map(str.strip, getattr(kind.options, option))
                    )
                ]
                for option in ("cleaners", "steps_before_clean", "steps_after_clean")
            ]
        return Policy(
            kind, lists[0], lists[1], lists[2], kind.options.expected_capacity_gb
        )

    def _step(self, kind: kinds.Kind, option: str, typed: str) -> Step:
        is_step = option != "cleaners"
        if is_step and typed.lstrip("'\"").startswith("/"):
            timeout = kind.options.cleaner_command_timeout
            program = command.Program(typed, f"[pcicare] {option}", timeout)
            return Step(typed, command.ProgramStep(self._conf, program))
        name = self._installed.get(typed.lower())
        if name is None:
            raise errors.SettingsError(
                f"[pcicare] {option}",
                f"there is no cleaner {typed!r}",
                f"Choose from {', '.join(sorted(self._installed.values()))}, "
                + "give a program's full path, " * is_step
                + "or install the package that provides it",
            )
        if name not in self.loaded:
            self.loaded[name] = _load(name, self._conf)
        return Step(name, self.loaded[name])


def _load(name: str, conf: cfg.ConfigOpts) -> base.Cleaner:
    try:
        manager: stevedore.DriverManager[base.Cleaner] = stevedore.DriverManager(
            ENTRY_POINT_GROUP, name, invoke_on_load=True, invoke_args=(conf,)
        )
    except ImportError as error:
        raise errors.SettingsError(
            "[pcicare] cleaners",
            f"cleaner {name!r} cannot be loaded: {error}",
            "Repair its package, or take it off the list",
        ) from error
    cleaner = manager.driver
    if not isinstance(cleaner, base.Cleaner):
        raise errors.SettingsError(
            "[pcicare] cleaners",
            f"{name!r} is no subclass of nova_pcicare.cleaners.base.Cleaner",
            "Repair its package, or take it off the list",
        )
    return cleaner
