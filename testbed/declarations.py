"""Every module of the package, and what each declares of nova."""

import importlib
import pkgutil

import nova_pcicare
from nova_pcicare.boundary import contract


def modules():
    found = pkgutil.walk_packages(nova_pcicare.__path__, "nova_pcicare.")
    return [importlib.import_module(each.name) for each in found if not each.ispkg]


def by_part():
    """Yield (the package under nova_pcicare, a name that it declares)."""
    for module in modules():
        for name in contract.declared_in(module):
            yield module.__name__.split(".")[1], name
