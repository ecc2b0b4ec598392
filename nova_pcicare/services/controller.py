"""Switches parts on in nova's API, conductor and scheduler, and in nova-manage."""

import sys

from nova import objects
import nova.conf

from nova_pcicare.boundary import contract, patching
from nova_pcicare.conf import devices, typos
from nova_pcicare.services import listener, startup

CONF = nova.conf.CONF


def install() -> str:
    """Install every hook or none, and say which parts are on. It may be repeated."""
    # Services do this later, but nova's modules need it to be imported.
    objects.register_all()
    manage = startup.NOVA_MANAGE if "nova.cmd.manage" in sys.modules else {}
    parts = startup.load(CONF, startup.CONTROLLER, manage)
    typos.refuse(CONF)
    devices.refused_moves(CONF)
    contract.check(listener)
    modules = [module for modules in parts.values() for module in modules]
    patching.on_classes(listener, *modules)
    return startup.summary(CONF, parts)
