"""Which parts of the plugin are on."""

from oslo_config import cfg

from nova_pcicare import errors

ALL = ("devices", "images", "request_specs", "ironic", "pools")

OPTS: list[cfg.Opt] = [
    cfg.ListOpt(
        "features",
        default=list(ALL),
        help="The parts of the plugin that are on. One that is left out installs no "
        "hook, and nova behaves there as it does without the plugin.",
    ),
]


def enabled(conf: cfg.ConfigOpts) -> list[str]:
    typed = {
        "_".join(name.lower().replace("-", " ").split())
        for name in conf.pcicare.features
    }
    if unknown := typed - {*ALL, ""}:
        raise errors.SettingsError(
            "[pcicare] features",
            f"there is no part {min(unknown)!r}",
            f"Choose from {', '.join(ALL)}",
        )
    return [name for name in ALL if name in typed]
