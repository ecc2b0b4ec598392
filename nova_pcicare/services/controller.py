"""Switches parts on in nova's API, conductor and scheduler, and in nova-manage."""

import sys

from nova import objects
import nova.conf
from oslo_log import log as logging

from nova_pcicare import errors
from nova_pcicare.boundary import contract, patching
from nova_pcicare.conf import devices, typos
from nova_pcicare.services import listener, startup, usage

CONF = nova.conf.CONF
LOG = logging.getLogger(__name__)


def install(needed: bool = True) -> str:
    """Install the hooks that fit, and say which parts are on. It may be repeated.

    If it raises, it has installed none. Unless the hooks are ``needed``, a part
    that does not fit this nova is no reason to.
    """
    # Services do this later, but nova's modules need it to be imported.
    objects.register_all()
    manage = startup.NOVA_MANAGE if "nova.cmd.manage" in sys.modules else {}
    use_of = usage.in_this_cloud if needed else usage.nowhere
    parts = startup.load(CONF, startup.CONTROLLER, manage, use_of=use_of)
    typos.refuse(CONF)
    devices.refused_moves(CONF)
    patching.on_classes(*(module for modules in parts.values() for module in modules))
    try:
        contract.check(listener)
    except errors.UnsupportedNova as error:
        LOG.warning("nova-pcicare: 'host list' cannot reach this service. %s", error)
    else:
        listener.answer_on_controllers(parts)
    return startup.summary(CONF, parts)
