"""Options for the life of one-time-use devices."""

import re

from oslo_config import cfg

from nova_pcicare import errors, text
from nova_pcicare.conf.choices import choice

MOVES = ("resize", "migrate", "live-migrate", "shelve")

OPTS: list[cfg.Opt] = [
    cfg.StrOpt(
        "state_dir",
        default="$state_path/pcicare",
        help="Directory of the ledger, which is named after its host. It must be on "
        "local, persistent storage. If it changes, the host starts as if its ledger "
        "had been lost.",
    ),
    cfg.BoolOpt(
        "clean_new_devices",
        default=True,
        help="Clean a device that is new, idle and free before its first tenant. If "
        "false, such a device is offered without a clean, unless hold_unknown_drives "
        "holds it. Leave this on before nova 32, where an idle device may have a "
        "former tenant's data.",
    ),
    cfg.StrOpt(
        "hold_unknown_drives",
        default="any-data",
        help="When to hold an idle drive that the ledger does not know, instead of "
        "erasing it. With any-data it is held unless it is all zeros or all ones. A "
        "blank drive is read to its end, which takes over an hour for 8 TB at 2 GB/s. "
        "With signature it is held if blkid finds a file system, a partition table, "
        "LVM, LUKS, Ceph or the like in the 2 MiB at either end. With never it is not "
        "held for its contents. A detached NVMe namespace counts as a signature.",
    ),
    cfg.ListOpt(
        "erase_delay",
        default=["evacuate:86400"],
        help="Seconds to keep a released device's data, as cause:seconds pairs. The "
        "causes are delete, move, shelve and evacuate. One that is not listed keeps "
        "its default: a day for evacuate, and none for the others. If the cause cannot "
        "be known, the longest delay applies. A delay may be up to 3,650 days. It runs "
        "only while nova-compute is running, so neither an outage nor a jump of the "
        "clock shortens it.",
    ),
    cfg.ListOpt(
        "refuse_moves",
        default=[],
        help="What nova's API refuses for a server with a one-time-use device, whose "
        "data would stay behind: any of resize, migrate, live-migrate and shelve.",
    ),
    cfg.StrOpt(
        "copy_ports",
        default="49152-49215",
        help="TCP ports on which the source of a cold migration serves its drives, "
        "one port for each, on nova's migration address. The other compute hosts must "
        "be able to reach them. The default is libvirt's range for live migrations.",
    ),
    cfg.BoolOpt(
        "observe_only",
        default=False,
        help="Do a dry run, which only reports what would be done with devices, disk "
        "pools and Ironic nodes. Nothing is erased and NOTHING IS PROTECTED: no claim "
        "or start is refused, and the plugin writes nothing of its own to placement. "
        "The host still keeps its ledger, writes its udev rule, and binds idle drives "
        "to the nvme driver to read them. A host that has joined a disk pool stays on "
        "it. The image filter and the request-spec hooks are not affected.",
    ),
    cfg.IntOpt(
        "max_concurrent_cleans",
        default=32,
        min=1,
        max=1024,
        help="How many devices may be cleaned or inspected at the same time.",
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
        help="Seconds before a failed clean is tried again. The wait doubles with each "
        "failure, up to an hour. After a restart it is tried at once.",
    ),
    cfg.IntOpt(
        "history_per_device",
        default=1000,
        min=10,
        help="How many history entries, and how many certificates, the ledger keeps "
        "for each PCI address. Its journal keeps three times as many records. Records "
        "of data that is not yet erased are never dropped.",
    ),
    cfg.StrOpt(
        "metrics_file",
        default="",
        help="File to write Prometheus metrics to, for node-exporter's textfile "
        "collector. Its name must end in .prom. Empty means no metrics. A host on a "
        "disk pool also writes NAME-pool.prom beside it.",
    ),
]


def refused_moves(conf: cfg.ConfigOpts) -> list[str]:
    typed = filter(str.strip, conf.pcicare.refuse_moves)
    return [choice("refuse_moves", move, MOVES) for move in typed]


def copy_ports(conf: cfg.ConfigOpts) -> tuple[int, int]:
    typed = conf.pcicare.copy_ports or ""
    found = re.fullmatch(r"\s*(\d{1,5})\s*(?:[-:]\s*(\d{1,5})\s*)?", typed, re.ASCII)
    first, last = (int(found[1]), int(found[2] or found[1])) if found else (0, 0)
    if not 1024 <= first <= last <= 65535:
        raise errors.SettingsError(
            "[pcicare] copy_ports",
            f"'{text.one_line(typed)}' is not a range of ports from 1024 to 65535",
            "Give the first and the last, as in 49152-49215",
        )
    return first, last
