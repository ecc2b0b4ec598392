"""The one way in which nova is patched."""

from collections.abc import Callable
import functools
import inspect
import pkgutil
import threading
import types
from typing import Any

from nova_pcicare.boundary import contract
from nova_pcicare.boundary.contract import Call, Name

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
        _on_object(target, name, hook)


def on_classes(*modules: types.ModuleType) -> None:
    """Install these modules' hooks for the whole process, each at most once."""
    with _lock:
        for module in modules:
            if module not in _installed:
                _installed.add(module)
                for name, hook in contract.hooks_of(module):
                    _on_class(name, hook)


def restore_classes() -> None:
    with _lock:
        _installed.clear()
        while _replaced:
            setattr(*_replaced.pop())


def _on_object(target: object, name: Name, hook: Callable[[Call], Any]) -> None:
    earlier, names = vars(target).get(name.attribute), name.argument_names()

    def hooked(self: object, *args: Any, **kwargs: Any) -> Any:
        method = earlier or _of_its_class(self, name.attribute)
        return hook(Call(self, method, names, args, kwargs))

    # Bound to nova's object and not to ours, because nova deep-copies some.
    setattr(target, name.attribute, types.MethodType(hooked, target))


def _of_its_class(target: object, attribute: str) -> Any:
    """Return what the attribute would be without our hook. Only functions bind."""
    found = getattr(type(target), attribute)
    return types.MethodType(found, target) if inspect.isfunction(found) else found


def _on_class(name: Name, hook: Callable[[Call], Any]) -> None:
    owner, names = pkgutil.resolve_name(name.owner), name.argument_names()
    found = inspect.getattr_static(owner, name.attribute)
    function = getattr(owner, name.attribute)
    is_method = inspect.isclass(owner) and inspect.isfunction(found)

    @functools.wraps(function)
    def hooked(*args: Any, **kwargs: Any) -> Any:
        if not is_method:
            return hook(Call(owner, function, names, args, kwargs))
        method = functools.partial(function, args[0])
        return hook(Call(args[0], method, names, args[1:], kwargs))

    _replaced.append((owner, name.attribute, found))
    plain = is_method or inspect.ismodule(owner)
    setattr(owner, name.attribute, hooked if plain else staticmethod(hooked))
