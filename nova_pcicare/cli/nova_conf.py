"""Reads nova's configuration files, without nova's slow imports."""

from __future__ import annotations

from collections.abc import Sequence
import contextlib
import copy
from importlib import util
import os
import pkgutil
import re
import socket

from oslo_config import cfg
from oslo_db import options as database_options

from nova_pcicare import conf

USES = ("nova.conf.opts:list_opts()",)

#: How the sections that we read begin. Most clouds have a variable in some other.
_SECTIONS = (
    "DEFAULT",
    "api_database",
    "cache",
    "database",
    "ironic",
    "libvirt",
    "oslo_messaging",
    "pci",
    "placement",
)
_VARIABLE = re.compile(r"(?<!\$)\$\{?([A-Za-z_][\w.]*)")


def load(arguments: Sequence[str]) -> cfg.ConfigOpts:
    """Return our options, and those of nova's that our commands need."""
    loaded = cfg.ConfigOpts()
    conf.register(loaded)
    loaded.register_opts(
        [
            cfg.StrOpt("host", default=socket.gethostname()),
            cfg.StrOpt("pybasedir", default=_nova_base_directory()),
            cfg.StrOpt("state_path", default="$pybasedir"),
            cfg.IntOpt("service_down_time", default=60),
            cfg.StrOpt("servicegroup_driver", default="db"),
        ]
    )
    for group in ("database", "api_database"):
        loaded.register_opts(copy.deepcopy(database_options.database_opts), group)
    loaded(list(arguments), project="nova", prog="nova-compute")
    if wanted := _variables(loaded) - set(loaded):
        _register_from_nova(loaded, wanted)
    return loaded


def _variables(loaded: cfg.ConfigOpts) -> set[str]:
    """Find the options that the values we may read refer to, such as $my_ip."""
    # Oslo.config has no public way to the text of a value.
    files = loaded._namespace._normalized if loaded._namespace else ()
    values = [
        value
        for sections in files
        for section, options in sections.items()
        if section.startswith(_SECTIONS)
        for given in options.values()
        for value in given
    ]
    return {name for value in values for name in _VARIABLE.findall(value)}


def _register_from_nova(loaded: cfg.ConfigOpts, wanted: set[str]) -> None:
    """All of a group, since one option's default may refer to the next."""
    groups = {name.rpartition(".")[0] or "DEFAULT" for name in wanted}
    for group, options in pkgutil.resolve_name("nova.conf.opts:list_opts")():
        name = getattr(group, "name", group)
        for option in options if name in groups else ():
            with contextlib.suppress(cfg.DuplicateOptError):
                loaded.register_opt(option, None if name == "DEFAULT" else name)


def _nova_base_directory() -> str:
    spec = util.find_spec("nova")
    if spec is None or spec.origin is None:
        return "/var/lib/nova"
    return os.path.dirname(os.path.dirname(spec.origin))
