"""What every service does before it switches a part on."""

from __future__ import annotations

from collections.abc import Callable
import importlib
import types
from typing import Any

from oslo_log import log as logging

from nova_pcicare import conf as options
from nova_pcicare import errors, text
from nova_pcicare.boundary import contract, releases
from nova_pcicare.conf import features

LOG = logging.getLogger(__name__)

Table = dict[str, list[str]]

#: For each kind of service, the modules that hold each part's hooks.
LIBVIRT = {"devices": ["devices.hooks.assembly"], "pools": ["pools.hooks.compute"]}
IRONIC = {"ironic": ["ironic.hooks.driver"]}
CONTROLLER = {
    "devices": [
        "devices.hooks.given_back",
        "devices.hooks.own_host",
        "devices.hooks.refused_moves",
        "devices.hooks.reserved_moves",
    ],
    "ironic": ["ironic.hooks.conductor"],
    "pools": [
        "pools.hooks.candidates",
        "pools.hooks.claims",
        "pools.hooks.conductor",
        "pools.hooks.report_client",
    ],
    "request_specs": ["request_specs.hooks", "request_specs.moves"],
}
# Apart, because importing nova-manage would monkey-patch any other service.
NOVA_MANAGE = {"pools": ["pools.hooks.nova_manage"]}
#: Without one of these, nova does as it would without the plugin, and no data is at
#: risk. Any other module is needed wherever its part is in use.
DISPENSABLE = {
    "devices.hooks.given_back",
    "devices.hooks.own_host",
    "devices.hooks.reserved_moves",
    "ironic.hooks.conductor",
    "ironic.hooks.driver",
    "request_specs.hooks",
    "request_specs.moves",
}


class Parts(dict[str, list[types.ModuleType]]):
    """The modules of each part that is on."""

    def __init__(self) -> None:
        super().__init__()
        #: What does not fit this nova and is left out, with the cause.
        self.left_out: list[str] = []


def load(conf: Any, *tables: Table, use_of: Callable[[str], str | None]) -> Parts:
    """Import the parts that are on, as far as they fit this nova.

    Raise if a part that does not fit is needed. ``use_of`` says what needs it.
    """
    options.register(conf)
    parts = Parts()
    for part in (part for part in features.ALL if part in features.enabled(conf)):
        names = [name for table in tables for name in table.get(part, ())]
        modules, misfits = _import(conf, names)
        if needed := sorted(misfits.keys() - DISPENSABLE):
            if use := use_of(part):
                raise errors.UnsupportedNova(
                    f"{misfits[needed[0]]} It is not safe to run without the part "
                    f"'{part}', because {use}."
                )
            modules = []
        if modules:
            parts[part] = modules
        if misfits:
            extent = "is partly off" if modules else "is off"
            causes = " ".join(dict.fromkeys(misfits.values()))
            parts.left_out.append(f"The part '{part}' {extent}. {causes}")
    for warning in parts.left_out:
        LOG.warning("nova-pcicare: %s", warning)
    return parts


def _import(
    conf: Any, names: list[str]
) -> tuple[list[types.ModuleType], dict[str, str]]:
    """Return the modules that fit this nova, and why each of the others does not."""
    modules, misfits = [], {}
    for name in names:
        try:
            releases.require_tested(conf.pcicare.allow_newer_nova)
            if name in IRONIC["ironic"]:
                releases.require_ironic_driver()
            module = importlib.import_module(f"nova_pcicare.{name}")
            contract.check(module)
            modules.append(module)
        except errors.UnsupportedNova as error:
            misfits[name] = str(error)
        except ImportError as error:
            misfits[name] = f"It cannot be imported: {text.one_line(error)}."
    return modules, misfits


def summary(conf: Any, parts: Parts) -> str:
    dry_run = " observe_only is set." if conf.pcicare.observe_only else ""
    on = f"Parts that are on here: {', '.join(parts) or 'none'}.{dry_run}"
    return " ".join([on, *parts.left_out])
