"""The one way in which nova is patched."""

from collections.abc import Callable
import functools
import inspect
import pkgutil
import threading
import types
from typing import Any

from nova_pcicare.boundary import contract

_lock = threading.Lock()
_installed: set[types.ModuleType] = set()
_replaced: list[tuple[object, str, object]] = []


def on_objects(holder: object, *nova_objects: object) -> None:
    """Install each of the holder's hooks on the one object that it is for.

    Their classes stay as they are, so several services can run in one process.
    """
    for name, hook in contract.hooks_of(holder):
        owner = pkgutil.resolve_name(name.owner)
        (target,) = (each for each in nova_objects if isinstance(each, owner))
        _on_object(target, name.attribute, hook)


def on_classes(*modules: types.ModuleType) -> None:
    """Install these modules' hooks for the whole process, each at most once."""
    with _lock:
        for module in modules:
            if module not in _installed:
                _installed.add(module)
                for name, hook in contract.hooks_of(module):
                    _on_class(pkgutil.resolve_name(name.owner), name.attribute, hook)


def restore_classes() -> None:
    with _lock:
        _installed.clear()
        while _replaced:
            setattr(*_replaced.pop())


def _on_object(target: object, attribute: str, hook: Callable[..., Any]) -> None:
    earlier = vars(target).get(attribute)

    def hooked(self: object, *args: Any, **kwargs: Any) -> Any:
        original = earlier or types.MethodType(getattr(type(self), attribute), self)
        return hook(original, *args, **kwargs)

    # Bound to nova's object and not to ours, because nova deep-copies some.
    setattr(target, attribute, types.MethodType(hooked, target))


def _on_class(owner: object, attribute: str, hook: Callable[..., Any]) -> None:
    found, function = (
        inspect.getattr_static(owner, attribute),
        getattr(owner, attribute),
    )
    is_method = inspect.isclass(owner) and inspect.isfunction(found)

    @functools.wraps(function)
    def hooked(*args: Any, **kwargs: Any) -> Any:
        if is_method:
            return hook(types.MethodType(function, args[0]), *args[1:], **kwargs)
        return hook(function, *args, **kwargs)

    _replaced.append((owner, attribute, found))
    plain = is_method or inspect.ismodule(owner)
    setattr(owner, attribute, hooked if plain else staticmethod(hooked))
