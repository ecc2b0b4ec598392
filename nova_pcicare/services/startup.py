"""What every service does before it switches a part on."""

import importlib
import types
from typing import Any

from nova_pcicare import conf as options
from nova_pcicare.boundary import contract, releases
from nova_pcicare.conf import features

#: For each kind of service, the modules that hold each part's hooks.
LIBVIRT = {"devices": ["devices.hooks.assembly"], "pools": ["pools.hooks.compute"]}
IRONIC = {"ironic": ["ironic.hooks.driver"]}
CONTROLLER = {
    "devices": [
        "devices.hooks.given_back",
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
    "request_specs": ["request_specs.hooks"],
}
# Apart, because importing nova-manage would monkey-patch any other service.
NOVA_MANAGE = {"pools": ["pools.hooks.nova_manage"]}


def load(conf: Any, *tables: dict[str, list[str]]) -> dict[str, list[types.ModuleType]]:
    """Import the parts that are on, and check that nova has what they need."""
    options.register(conf)
    releases.require_tested(conf.pcicare.allow_newer_nova)
    on, loaded = features.enabled(conf), dict[str, list[types.ModuleType]]()
    if IRONIC in tables and "ironic" in on:
        releases.require_ironic_driver()
    for part, names in (entry for table in tables for entry in table.items()):
        for name in names if part in on else ():
            module = importlib.import_module(f"nova_pcicare.{name}")
            loaded.setdefault(part, []).append(module)
    contract.check(*(module for modules in loaded.values() for module in modules))
    return loaded


def summary(conf: Any, parts: dict[str, Any]) -> str:
    dry_run = " observe_only is set." if conf.pcicare.observe_only else ""
    return f"Parts that are on here: {', '.join(parts) or 'none'}.{dry_run}"
