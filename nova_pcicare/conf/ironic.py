"""Options for pcicare.IronicDriver."""

from oslo_config import cfg, types

OPTS: list[cfg.Opt] = [
    cfg.Opt(
        "ironic_reserve_policy",
        type=types.String(
            choices=[
                ("landing", "From the moment a build lands until Ironic frees it."),
                (
                    "unavailable",
                    "Only while it is unfit for a build and holds no server of this "
                    "service's. For sites without automated cleaning.",
                ),
            ],
            ignore_case=True,
        ),
        default="landing",
        help="When a bare-metal node is reserved in placement. [workarounds] "
        "skip_reserve_in_use_ironic_nodes = true selects unavailable, whatever is "
        "set here.",
    ),
    cfg.FloatOpt(
        "ironic_watch_interval",
        default=2,
        min=0.1,
        max=3600,
        help="Seconds between looks at Ironic for nodes that became free or unfit. "
        "Each look is one request, and one more for each further page of nodes.",
    ),
]
