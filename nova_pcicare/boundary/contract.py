"""What we expect of nova: each hook, and each other internal name that we use.

A name is declared as ``module:Class.attribute``, or with its signature as
``module:Class.method(first, second, ...)``. A hook gives its own to ``@hook``, and a
module lists its other names in ``USES``. Nova may have optional parameters that are
not declared, since its stable updates add some.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
import dataclasses
import inspect
import itertools
import pkgutil
import re
import sys
import types
from typing import Any, TypeVar

from nova_pcicare import errors
from nova_pcicare.boundary import releases

CLIENT = "nova.scheduler.client.report:SchedulerReportClient"
CONDUCTOR = "nova.conductor.manager:ComputeTaskManager"
IRONIC = "nova.virt.ironic.driver:IronicDriver"
LIBVIRT = "nova.virt.libvirt.driver:LibvirtDriver"
MANAGER = "nova.compute.manager:ComputeManager"
PCI_STATS = "nova.pci.stats:PciDeviceStats"
PCI_TRACKER = "nova.pci.manager:PciDevTracker"
TRACKER = "nova.compute.resource_tracker:ResourceTracker"

_MORE = "..."
_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
_Hook = TypeVar("_Hook", bound=Callable[..., Any])


@dataclasses.dataclass
class Call:
    """A call of a hooked function. Its declared arguments are its attributes."""

    #: The object whose method it is.
    owner: Any
    _function: Callable[..., Any]
    #: The names of nova's parameters, in nova's order.
    _names: tuple[str, ...]
    _args: tuple[Any, ...]
    _kwargs: dict[str, Any]

    def __getattr__(self, name: str) -> Any:
        """Return None for an argument that the caller left out."""
        if name not in self._names:
            raise AttributeError(f"The hooked function has no argument {name}")
        index = self._names.index(name)
        return self._args[index] if index < len(self._args) else self._kwargs.get(name)

    def __call__(self, **changed: Any) -> Any:
        """Run nova's function, with these arguments in place of the caller's."""
        args = list(self._args)
        for index, name in enumerate(self._names[: len(args)]):
            args[index] = changed.pop(name, args[index])
        return self._function(*args, **(self._kwargs | changed))


@dataclasses.dataclass(frozen=True)
class Name:
    #: ``module`` or ``module:Class``.
    owner: str
    attribute: str
    #: Without ``self``. None if it is not called.
    parameters: tuple[str, ...] | None
    hooked: bool = False

    @classmethod
    def parse(cls, declared: str) -> Name:
        path, call, listed = declared.partition("(")
        cut = max(path.rfind("."), path.rfind(":"))
        parameters = tuple(re.findall(r"[\w.]+", listed)) if call else None
        return cls(path[:cut], path[cut + 1 :], parameters)

    def __str__(self) -> str:
        call = "" if self.parameters is None else f"({', '.join(self.parameters)})"
        return f"{self.owner}.{self.attribute}{call}"

    def is_in_nova(self) -> bool:
        try:
            owner = pkgutil.resolve_name(self.owner)
        except (ImportError, AttributeError):
            return False
        if not hasattr(owner, self.attribute):
            return self.parameters is None and _sets(owner, self.attribute)
        return self.parameters is None or self.fits(self._signature())

    def fits(self, signature: Sequence[inspect.Parameter]) -> bool:
        """Say whether a function with these parameters is the one declared."""
        declared = [name for name in self.parameters or () if name != _MORE]
        named = _named(signature)
        if self.hooked:
            # A hook finds arguments by name, so a new optional one may be anywhere.
            named = [p for p in named if p.name in declared or p.default is p.empty]
        if any(each.kind in _VARIADIC for each in signature):
            # A decorator may hide the rest.
            declared = declared[: len(_named(signature))]
        same, added = named[: len(declared)], named[len(declared) :]
        return [each.name for each in same] == declared and (
            _MORE in (self.parameters or ())
            or all(each.default is not each.empty for each in added)
        )

    def argument_names(self) -> tuple[str, ...]:
        """Nova's own, followed by the declared ones that a decorator hides."""
        names = [each.name for each in _named(self._signature())]
        names += [name for name in self.parameters or () if name != _MORE]
        return tuple(dict.fromkeys(names))

    def _signature(self) -> list[inspect.Parameter]:
        function = getattr(pkgutil.resolve_name(self.owner), self.attribute)
        found = inspect.signature(function).parameters.values()
        return [each for each in found if each.name != "self"]


def hook(*targets: str) -> Callable[[_Hook], _Hook]:
    """Declare a function that runs in place of nova's. ``patching`` installs it."""

    def declare(function: _Hook) -> _Hook:
        names = map(Name.parse, targets)
        vars(function)["replaces"] = [
            dataclasses.replace(n, hooked=True) for n in names
        ]
        return function

    return declare


def hooks_of(holder: object) -> Iterator[tuple[Name, Callable[..., Any]]]:
    """List the hooks of one of our modules, classes or objects."""
    is_instance = not (inspect.ismodule(holder) or inspect.isclass(holder))
    for attribute, value in vars(type(holder) if is_instance else holder).items():
        for name in (
            vars(value).get("replaces", ()) if inspect.isfunction(value) else ()
        ):
            yield name, getattr(holder, attribute)


def declared_in(module: types.ModuleType) -> list[Name]:
    own = [value for value in vars(module).values() if _home(value) is module]
    holders = [module, *filter(inspect.isclass, own)]
    hooked = [name for holder in holders for name, _ in hooks_of(holder)]
    return [*hooked, *map(Name.parse, getattr(module, "USES", ()))]


def declared_through(*modules: types.ModuleType) -> set[Name]:
    """Return all that these modules, and those they import, declare."""
    reached = list(modules)
    for module in reached:
        reached += set(filter(None, map(_home, vars(module).values()))) - set(reached)
    return {name for module in reached for name in declared_in(module)}


def check(*modules: types.ModuleType) -> None:
    names = declared_through(*modules)
    if missing := sorted(str(name) for name in names if not name.is_in_nova()):
        raise errors.UnsupportedNova(
            f"This nova lacks {'; '.join(missing)}, which nova-pcicare relies on. "
            f"Install a later nova-pcicare, or unmodified {releases.SUPPORTED}."
        )


def _home(value: object) -> types.ModuleType | None:
    """Return the module of ours that is, or that defines, this value."""
    if inspect.isclass(value) or inspect.isfunction(value):
        value = sys.modules.get(value.__module__)
    if inspect.ismodule(value) and not hasattr(value, "__path__"):
        return value if value.__name__.startswith("nova_pcicare.") else None
    return None


def _named(signature: Sequence[inspect.Parameter]) -> list[inspect.Parameter]:
    return list(itertools.takewhile(lambda p: p.kind not in _VARIADIC, signature))


def _sets(owner: Any, attribute: str) -> bool:
    """Find an attribute of instances in the code of their class."""
    methods = inspect.getmembers(owner, inspect.isfunction)
    return any(attribute in inspect.unwrap(f).__code__.co_names for _, f in methods)
