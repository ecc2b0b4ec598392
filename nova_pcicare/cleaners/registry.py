"""The configured cleaners, and which of them is for which device."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from oslo_config import cfg
from oslo_log import log as logging
import stevedore

from nova_pcicare import errors
from nova_pcicare.cleaners import base, disks
from nova_pcicare.cleaners.nvme.cleaner import NvmeCleaner

LOG = logging.getLogger(__name__)

ENTRY_POINT_GROUP = "nova_pcicare.cleaners"


class Registry:
    def __init__(
        self, cleaners: Mapping[str, base.Cleaner], readers: Iterable[base.Reader] = ()
    ) -> None:
        """``readers`` look at devices whose cleaners cannot."""
        self.by_name = cleaners
        self._readers = [*cleaners.values(), *readers]

    @classmethod
    def from_conf(cls, conf: cfg.ConfigOpts) -> Registry:
        none_loaded: Any = stevedore.NamedExtensionManager(ENTRY_POINT_GROUP, [])
        installed = none_loaded.entry_points_names()
        by_lower_case = {name.lower(): name for name in installed}
        cleaners = {}
        for typed in filter(None, map(str.strip, conf.pcicare.cleaners)):
            name = by_lower_case.get(typed.lower())
            if name is None:
                raise errors.SettingsError(
                    "[pcicare] cleaners",
                    f"there is no cleaner {typed!r}",
                    f"Choose from {', '.join(sorted(installed))}, or install the "
                    "package that provides it",
                )
            cleaners[name] = _load(name, conf)
        nvme = [] if "nvme" in cleaners else [NvmeCleaner(conf)]
        return cls(cleaners, [*nvme, disks.DiskReader(conf)])

    def name_for(self, device: base.Device) -> str | None:
        cleaners = self.by_name.items()
        return next((name for name, one in cleaners if one.supports(device)), None)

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

    def probes(self, device: base.Device) -> bool:
        return bool(self._able(device, "read_serial", "inspect"))

    def read_serial(self, device: base.Device) -> str | None:
        readers = self._able(device, "read_serial", "inspect")
        serials = (reader.read_serial(device) for reader in readers)
        return next((serial for serial in serials if serial is not None), None)

    def inspects(self, device: base.Device) -> bool:
        return bool(self._able(device, "inspect", "find_data"))

    def inspect(self, device: base.Device) -> base.Inspection:
        """Ask any cleaner that can look, so that scripts get the same holds."""
        for reader in self._able(device, "inspect"):
            if inspection := reader.inspect(device):
                return inspection
        return base.Inspection()

    def scans(self, device: base.Device) -> bool:
        return bool(self._able(device, "find_data"))

    def find_data(self, job: base.Job) -> str | None:
        readers = self._able(job.device, "find_data")
        return readers[0].find_data(job) if readers else None

    def require_unused(self, device: base.Device) -> None:
        disks.require_unused(device)

    def _able(self, device: base.Device, *methods: str) -> list[base.Reader]:
        """List the readers of a managed device that implement any of these."""
        if self.name_for(device) is None:
            return []
        return [
            reader
            for reader in self._readers
            if any(
                getattr(type(reader), m) is not getattr(base.Reader, m) for m in methods
            )
            and reader.supports(device)
        ]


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
