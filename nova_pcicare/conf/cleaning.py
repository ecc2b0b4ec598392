"""Options that say how a device is cleaned. Each kind of device may have its own."""

from oslo_config import cfg

RESET_CHECKS = ("ids", "vpd", "rom")
_STEP = (
    "Each is the name of a cleaner, or the full path of a program with any "
    "arguments that have no comma. A program runs as cleaner_command does, with the "
    "same time limit."
)

OPTS: list[cfg.Opt] = [
    cfg.ListOpt(
        "cleaners",
        default=["command", "nvme"],
        help="Cleaners in order of preference. The first that supports a device cleans "
        "it. To use cleaner_command only for devices that are not NVMe drives, write "
        "nvme,command. A device that no cleaner supports is left to nova.",
    ),
    cfg.StrOpt(
        "cleaner_command",
        default="",
        help="Program for the command cleaner, with any leading arguments. It runs as "
        "nova's user, without a shell, as COMMAND <pci address> <provider uuid>. Exit "
        "status 0 means clean. Any other status is a failed attempt, and is retried. "
        "The last 16 KiB of its output go on the certificate. The program inherits the "
        "device's lock file, also as its standard input. The device is not marked "
        "clean, or cleaned again, while any process has that file open.",
    ),
    cfg.IntOpt(
        "cleaner_command_timeout",
        default=4 * 3600,
        min=1,
        help="Seconds after which cleaner_command and its process group are killed. "
        "They are also killed on a hold or a pause, and when nova-compute stops. A "
        "process that runs as root cannot be killed, and is waited for.",
    ),
    cfg.ListOpt(
        "steps_before_clean",
        default=[],
        help=f"Steps to run, in order, before a device's cleaner. {_STEP}",
    ),
    cfg.ListOpt(
        "steps_after_clean",
        default=[],
        help=f"Steps to run, in order, after a device's cleaner. {_STEP}",
    ),
    cfg.FloatOpt(
        "expected_capacity_gb",
        default=0,
        min=0,
        help="Quarantine a drive whose capacity differs from this by more than 1%, in "
        "units of 10^9 bytes. With 0, a new drive is instead compared with the last "
        "one in its slot, and with the others of its resource class. If it differs "
        "from all of them it is quarantined, and 'device release' accepts it. The "
        "reason is that the scheduler takes all drives of a class to be alike. A drive "
        "that is trusted without a clean is not checked, and nor is one whose cleaner "
        "reports no size, such as the command cleaner.",
    ),
    cfg.ListOpt(
        "reset_checks",
        default=list(RESET_CHECKS),
        help="What the reset cleaner compares with a device's baseline: its PCI IDs "
        "and revision, its vital product data, and its option ROM. Leave out a check "
        "for a model whose answer varies by itself. A card may be slow to boot, so "
        "data that is blank or has changed is read again for 20 seconds before that "
        "counts.",
    ),
]
