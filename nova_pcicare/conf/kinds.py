"""Settings for each kind of device, in sections named ``[pcicare:NAME]``."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
import contextlib
import copy
import dataclasses
import re
import types
from typing import Any, Generic, TypeVar

import os_resource_classes
from oslo_config import cfg

from nova_pcicare import errors
from nova_pcicare.conf import cleaning, nvme

PREFIX = "pcicare:"
OPTS: list[cfg.Opt] = [
    cfg.ListOpt(
        "kinds",
        default=[],
        help="Kinds of device that have settings of their own. Each has a section "
        "[pcicare:NAME], which chooses devices by resource_class, vendor_id and "
        "product_id. Each of those takes a list, and a device must match all that are "
        "given. The section may set cleaners, expected_capacity_gb, and the options "
        "that begin with cleaner, steps, nvme or reset. A device is of the first kind "
        "that matches it, and its certificate names the kind.",
    ),
]
_SELECTORS = ("resource_class", "vendor_id", "product_id")
_OVERRIDABLE = [*cleaning.OPTS, *nvme.OPTS]
_Settings = TypeVar("_Settings")


@dataclasses.dataclass(frozen=True)
class Kind:
    #: None for the devices that no kind matches.
    name: str | None
    #: Has the options of ``[pcicare]`` that a kind may set, as attributes.
    options: Any
    wanted: Mapping[str, frozenset[str]] = dataclasses.field(default_factory=dict)

    def matches(self, device: object) -> bool:
        return all(
            getattr(device, field).upper() in values
            for field, values in self.wanted.items()
        )

    @contextlib.contextmanager
    def blamed(self) -> Iterator[None]:
        """Have a bad setting's message name this kind's section."""
        try:
            yield
        except errors.SettingsError as error:
            if self.name and str(error).startswith("[pcicare]"):
                section = f"[{PREFIX}{self.name}]"
                error.args = (str(error).replace("[pcicare]", section, 1),)
            raise


class PerKind(Generic[_Settings]):
    """A cleaner's checked settings. Call it with a device to get those for it."""

    def __init__(self, conf: cfg.ConfigOpts, read: Callable[[Any], _Settings]) -> None:
        self._settings: list[tuple[Kind, _Settings]] = []
        # The last kind is [pcicare], whose mistakes the others inherit.
        for kind in reversed(load(conf)):
            with kind.blamed():
                self._settings.insert(0, (kind, read(kind.options)))

    def __call__(self, device: object) -> _Settings:
        return next(found for kind, found in self._settings if kind.matches(device))


def load(conf: cfg.ConfigOpts) -> list[Kind]:
    """Return the kinds in order. The last is ``[pcicare]``, and matches anything."""
    defaults = {opt.dest: conf.pcicare[opt.dest] for opt in _OVERRIDABLE}
    kinds = [_read(conf, name, group, defaults) for name, group in register(conf)]
    return [*kinds, Kind(None, types.SimpleNamespace(**defaults))]


def register(conf: cfg.ConfigOpts) -> list[tuple[str, str]]:
    """Register the listed kinds' sections. Return each name with its section."""
    names = dict.fromkeys(filter(None, map(_tidy, conf.pcicare.kinds)))
    if not names:
        return []
    as_typed = {_tidy(section): section.lower() for section in conf.list_all_sections()}
    sections = [(name, as_typed.get(PREFIX + name, PREFIX + name)) for name in names]
    for _, section in sections:
        if section not in conf:
            selectors: list[cfg.Opt] = [cfg.ListOpt(field) for field in _SELECTORS]
            conf.register_opts(selectors, group=section)
            conf.register_opts(list(map(_unset, _OVERRIDABLE)), group=section)
    return sections


def _unset(option: cfg.Opt) -> cfg.Opt:
    option = copy.copy(option)
    option.default = None
    return option


def _read(
    conf: cfg.ConfigOpts, name: str, section: str, defaults: Mapping[str, Any]
) -> Kind:
    given = {}
    for key in conf[section]:
        try:
            given[key] = conf[section][key]
        except cfg.ConfigFileValueError as error:
            raise errors.SettingsError(
                f"[{section}] {key}", str(error).rstrip("."), "Correct it"
            ) from error
    wanted = {
        field: frozenset(_selector(section, field, one) for one in typed)
        for field in _SELECTORS
        if (typed := [one.strip() for one in given[field] or () if one.strip()])
    }
    if not wanted:
        raise errors.SettingsError(
            f"[{section}]",
            f"[pcicare] kinds lists {name!r}, but this section chooses no device",
            "Give it a resource_class, a vendor_id or a product_id",
        )
    own = {key: given[key] for key in defaults if given[key] is not None}
    return Kind(name, types.SimpleNamespace(**{**defaults, **own}), wanted)


def _selector(section: str, field: str, typed: str) -> str:
    typed = typed.upper()
    if field == "resource_class":
        # As nova reads it in [pci] device_spec.
        known = typed in os_resource_classes.STANDARDS or typed.startswith("CUSTOM_")
        return typed if known else str(os_resource_classes.normalize_name(typed))
    if not re.fullmatch("(0X)?[0-9A-F]{1,4}", typed):
        raise errors.SettingsError(
            f"[{section}] {field}",
            f"{typed.lower()!r} is no PCI ID",
            "Give four hex digits, as 'lspci -nn' shows them",
        )
    return f"{int(typed, 16):04X}"


def _tidy(name: str) -> str:
    return "".join(name.lower().split())
