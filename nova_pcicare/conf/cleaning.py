"""Options that say how a device is cleaned. Each kind of device may have its own."""

from oslo_config import cfg

RESET_CHECKS = ("ids", "vpd", "rom")
_STEP = (
    "Each is the name of a cleaner, or the full path of a program with any "
    "arguments, which runs as cleaner_command does."
)

OPTS: list[cfg.Opt] = [
    cfg.ListOpt(
        "cleaners",
        default=["command", "nvme"],
        help="Cleaners in order of preference. The first that supports a device "
        "cleans it.",
    ),
    cfg.StrOpt(
        "cleaner_command",
        default="",
        help="Program for the command cleaner, with any leading arguments. It runs "
        "as nova's user, without a shell, as COMMAND <pci address> <provider "
        "uuid>. Exit status 0 means clean.",
    ),
    cfg.IntOpt(
        "cleaner_command_timeout",
        default=4 * 3600,
        min=1,
        help="Seconds after which cleaner_command and its process group are killed.",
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
        help="Quarantine a drive whose capacity differs from this by more than 1%, "
        "in units of 10^9 bytes. With 0, a new drive is instead compared with the "
        "last one in its slot, and with the others of its resource class.",
    ),
    cfg.ListOpt(
        "reset_checks",
        default=list(RESET_CHECKS),
        help="What the reset cleaner compares with a device's baseline: its PCI IDs "
        "and revision, its vital product data, and its option ROM.",
    ),
]
