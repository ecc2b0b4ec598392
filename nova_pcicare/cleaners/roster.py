"""The configured cleaners, and which of them is for which device."""

from collections.abc import Mapping
from importlib import metadata

from oslo_config import cfg
from oslo_log import log as logging
import stevedore

from nova_pcicare import errors
from nova_pcicare.cleaners import base

LOG = logging.getLogger(__name__)

ENTRY_POINT_GROUP = "nova_pcicare.cleaners"


class Roster:
    def __init__(self, cleaners: Mapping[str, base.Cleaner]) -> None:
        self.cleaners = cleaners

    @classmethod
    def from_conf(cls, conf: cfg.ConfigOpts) -> "Roster":
        installed = metadata.entry_points(group=ENTRY_POINT_GROUP).names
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
        return cls(cleaners)

    def name_for(self, device: base.Device) -> str | None:
        return next(iter(self._supporting(device)), None)

    def identify(self, device: base.Device) -> str | None:
        for name, cleaner in self._supporting(device).items():
            try:
                if serial := cleaner.identify(device):
                    return serial
            except Exception:
                LOG.exception("Cleaner %s cannot identify %s.", name, device.address)
        return None

    def inspects(self, device: base.Device) -> bool:
        return any(
            type(cleaner).inspect is not base.Cleaner.inspect
            for cleaner in self._supporting(device).values()
        )

    def inspect(self, device: base.Device) -> base.Inspection:
        """Ask any cleaner that can look, so that scripts get the same holds."""
        for cleaner in self._supporting(device).values():
            if inspection := cleaner.inspect(device):
                return inspection
        return base.Inspection()

    def _supporting(self, device: base.Device) -> dict[str, base.Cleaner]:
        return {
            name: cleaner
            for name, cleaner in self.cleaners.items()
            if cleaner.supports(device)
        }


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
