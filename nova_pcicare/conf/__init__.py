"""The ``[pcicare]`` options."""

from oslo_config import cfg

from nova_pcicare.conf import (
    audit,
    cleaning,
    devices,
    features,
    images,
    ironic,
    kinds,
    nvme,
    pools,
)


def list_opts() -> list[tuple[cfg.OptGroup, list[cfg.Opt]]]:
    parts = (features, devices, audit, cleaning, nvme, kinds, images, ironic, pools)
    group = cfg.OptGroup("pcicare", title="nova-pcicare options")
    return [(group, [opt for part in parts for opt in part.OPTS])]


def register(conf: cfg.ConfigOpts) -> None:
    for group, opts in list_opts():
        conf.register_opts(opts, group=group)
