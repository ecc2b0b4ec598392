"""The ``[pcicare]`` options. Each module here lists one part's in ``OPTS``."""

import importlib
import pkgutil

from oslo_config import cfg


def list_opts() -> list[tuple[cfg.OptGroup, list[cfg.Opt]]]:
    parts = [
        importlib.import_module(f"{__name__}.{module.name}")
        for module in pkgutil.iter_modules(__path__)
    ]
    group = cfg.OptGroup("pcicare", title="nova-pcicare options")
    return [(group, [opt for part in parts for opt in part.OPTS])]


def register(conf: cfg.ConfigOpts) -> None:
    for group, opts in list_opts():
        conf.register_opts(opts, group=group)
