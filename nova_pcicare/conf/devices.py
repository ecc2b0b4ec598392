"""Options for the life of one-time-use devices."""

from oslo_config import cfg

from nova_pcicare.conf.choices import choice

MOVES = ("resize", "migrate", "live-migrate", "shelve")

OPTS: list[cfg.Opt] = [
    cfg.StrOpt(
        "state_dir",
        default="$state_path/pcicare",
        help="Directory of the ledger, which is named after its host. It must be "
        "on local, persistent storage.",
    ),
    cfg.BoolOpt(
        "clean_new_devices",
        default=True,
        help="Clean a device that is new, idle and free before its first tenant. "
        "If false, such a device is offered without a clean, unless "
        "hold_unknown_drives holds it.",
    ),
    cfg.StrOpt(
        "hold_unknown_drives",
        default="any-data",
        help="When to hold an unknown drive instead of erasing it. any-data: unless "
        "it is blank, which takes a full read. signature: if blkid finds a signature. "
        "never: not for its contents.",
    ),
    cfg.ListOpt(
        "erase_delay",
        default=["evacuate:86400"],
        help="Seconds to keep a released device's data, as cause:seconds pairs. "
        "The causes are delete, move, shelve and evacuate. One that is not listed "
        "keeps its default: a day for evacuate, and none for the others. If the cause "
        "cannot be known, the longest delay applies.",
    ),
    cfg.ListOpt(
        "refuse_moves",
        default=[],
        help="What nova's API refuses for a server with a one-time-use device, whose "
        "data would stay behind: any of resize, migrate, live-migrate and shelve.",
    ),
    cfg.BoolOpt(
        "observe_only",
        default=False,
        help="Report what would be done: no erase, no refused "
        "claim, and no write to placement for devices, disk pools or Ironic nodes.",
    ),
    cfg.IntOpt(
        "max_concurrent_cleans",
        default=32,
        min=1,
        max=1024,
        help="How many devices may be cleaned at the same time.",
    ),
    cfg.IntOpt(
        "max_clean_attempts",
        default=5,
        min=1,
        max=100,
        help="Failed cleans in a row after which a device is quarantined.",
    ),
    cfg.FloatOpt(
        "retry_interval",
        default=5,
        min=0.01,
        help="Seconds before a failed clean is tried again. The wait doubles with "
        "each failure, up to an hour.",
    ),
    cfg.IntOpt(
        "history_per_device",
        default=1000,
        min=10,
        help="How many history entries, and how many certificates, the ledger keeps "
        "for each PCI address. Its journal keeps three times as many records.",
    ),
    cfg.StrOpt(
        "metrics_file",
        default="",
        help="File to write Prometheus metrics to, for node-exporter's textfile "
        "collector. Its name must end in .prom. Empty means no metrics.",
    ),
]


def refused_moves(conf: cfg.ConfigOpts) -> list[str]:
    typed = filter(str.strip, conf.pcicare.refuse_moves)
    return [choice("refuse_moves", move, MOVES) for move in typed]
