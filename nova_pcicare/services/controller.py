"""Installs our wrappers around functions of nova's controllers and nova-manage."""

from collections.abc import Callable
import functools
import importlib
import inspect
import pkgutil
import sys
import threading
from typing import Any

from nova import objects

from nova_pcicare.boundary import contract
from nova_pcicare.storage import nova_contract

# Each has a HOOKS mapping from a nova name, as ``module:Class.function``, to a
# wrapper. The wrapper is called with nova's function and then its arguments.
PARTS = [
    "nova_pcicare.ironic.hooks.conductor",
    "nova_pcicare.pools.hooks.candidates",
    "nova_pcicare.pools.hooks.claims",
    "nova_pcicare.pools.hooks.conductor",
    "nova_pcicare.request_specs.hooks",
]
# Only in nova-manage: importing its module would monkey-patch any other service.
MANAGE_PARTS = ["nova_pcicare.pools.hooks.nova_manage"]

_lock = threading.Lock()
_replaced: list[tuple[object, str, object]] = []


def install() -> None:
    """Install every hook or none. A second call does nothing."""
    with _lock:
        if _replaced:
            return
        # Services do this later, but nova's modules need it to be imported.
        objects.register_all()
        parts = PARTS + (MANAGE_PARTS if nova_contract.MANAGE in sys.modules else [])
        hooks = [
            hook
            for part in parts
            for hook in importlib.import_module(part).HOOKS.items()
        ]
        contract.require(name for name, _ in hooks)
        for name, wrapper in hooks:
            _wrap(name, wrapper)


def uninstall() -> None:
    with _lock:
        while _replaced:
            setattr(*_replaced.pop())


def _wrap(name: str, wrapper: Callable[..., Any]) -> None:
    cut = max(name.rfind("."), name.rfind(":"))
    owner, attribute = pkgutil.resolve_name(name[:cut]), name[cut + 1 :]
    original = inspect.getattr_static(owner, attribute)
    decorated = isinstance(original, staticmethod | classmethod)
    function = original.__func__ if decorated else original

    @functools.wraps(function)
    def hooked(*args: Any, **kwargs: Any) -> Any:
        return wrapper(function, *args, **kwargs)

    _replaced.append((owner, attribute, original))
    setattr(owner, attribute, type(original)(hooked) if decorated else hooked)
