"""Which parts of the plugin are on."""

from oslo_config import cfg

from nova_pcicare.conf.choices import choice

ALL = ("devices", "images", "request_specs", "ironic", "pools")

OPTS: list[cfg.Opt] = [
    cfg.ListOpt(
        "features",
        default=list(ALL),
        help="The parts of the plugin that are on: devices (one-time-use devices), "
        "images (images that ask for qemu), request_specs, ironic and pools (shared "
        "storage). A part that is left out installs no hook, and nova behaves there as "
        "it does without the plugin. Before you switch off devices or pools on a host "
        "that uses them, read the manual's page on uninstalling.",
    ),
    cfg.BoolOpt(
        "remote_commands",
        default=True,
        help="Answer nova-pcicare on a controller, over nova's message broker. If "
        "false, holds and pauses still reach the host through placement, and no cold "
        "migration can copy a drive to it.",
    ),
    cfg.BoolOpt(
        "allow_newer_nova",
        default=False,
        help="Start beside a nova that is newer than those tested. Each name and "
        "signature that the plugin relies on must still match, but nova may behave "
        "differently behind them. Try it with observe_only first.",
    ),
]


def enabled(conf: cfg.ConfigOpts) -> list[str]:
    typed = filter(str.strip, conf.pcicare.features)
    return [choice("features", name, ALL) for name in typed]
