"""The module that nova sees as ``nova.virt.pcicare``.

Each attribute is an entry point, loaded on first use, so that a libvirt host
imports nothing of Ironic's and the reverse.
"""

from typing import Any

import stevedore

ENTRY_POINT_GROUP = "nova_pcicare.drivers"


def __getattr__(name: str) -> object:
    none_loaded: Any = stevedore.NamedExtensionManager(ENTRY_POINT_GROUP, [])
    drivers = {entry.name: entry for entry in none_loaded.list_entry_points()}
    if name not in drivers:
        choices = " or ".join(f"pcicare.{known}" for known in sorted(drivers))
        raise AttributeError(
            f"There is no driver pcicare.{name}. "
            f"Set [DEFAULT] compute_driver to {choices}."
        )
    return drivers[name].load()
