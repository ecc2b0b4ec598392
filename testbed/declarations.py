"""Every module of the package, and what each declares of nova."""

import importlib
import pkgutil

from nova import objects

import nova_pcicare
from nova_pcicare.boundary import contract


def modules():
    objects.register_all()
    found = pkgutil.walk_packages(nova_pcicare.__path__, "nova_pcicare.")
    return [importlib.import_module(each.name) for each in found if not each.ispkg]


def in_use(with_ironic_driver):
    unused = () if with_ironic_driver else ("nova_pcicare.ironic.hooks.driver",)
    return [each for each in modules() if not each.__name__.startswith(unused)]


def by_part():
    """Yield (the package under nova_pcicare, a name that it declares)."""
    for module in modules():
        for name in contract.declared_in(module):
            yield module.__name__.split(".")[1], name
