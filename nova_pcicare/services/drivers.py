"""The module that nova sees as ``nova.virt.pcicare``.

Each attribute is an entry point, loaded on first use, so that a libvirt host
imports nothing of Ironic's and the reverse.
"""

from importlib import metadata

ENTRY_POINT_GROUP = "nova_pcicare.services.drivers"


def __getattr__(name: str) -> object:
    drivers = metadata.entry_points(group=ENTRY_POINT_GROUP)
    if name not in drivers.names:
        choices = " or ".join(f"pcicare.{known}" for known in sorted(drivers.names))
        raise AttributeError(
            f"There is no driver pcicare.{name}. "
            f"Set [DEFAULT] compute_driver to {choices}."
        )
    return drivers[name].load()
