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
        default=1,
        min=0.1,
        max=3600,
        help="Seconds between polls of Ironic for nodes that have changed.",
    ),
    cfg.FloatOpt(
        "ironic_idle_watch_interval",
        default=2,
        min=0.1,
        max=3600,
        help="Seconds between polls once no node has changed for 30 seconds. "
        "ironic_watch_interval applies if it is longer.",
    ),
    cfg.FloatOpt(
        "ironic_node_wait",
        default=5,
        min=0,
        max=600,
        help="Seconds for which a bare-metal build that finds no node waits for one "
        "to be offered. Keep it above both watch intervals. Read by nova-compute, "
        "and by a conductor that has the controller hooks.",
    ),
    cfg.BoolOpt(
        "ironic_ask_scheduler",
        default=True,
        help="Whether nova-compute asks nova-scheduler for another node when a build "
        "has lost its node and its alternates. Set false where it cannot reach the "
        "scheduler's message queue.",
    ),
]
