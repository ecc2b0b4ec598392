"""Options of the ``nvme`` cleaner."""

from oslo_config import cfg

#: Strongest first.
METHODS = (
    "sanitize-crypto",
    "sanitize-block",
    "sanitize-overwrite",
    "format-crypto",
    "format-user-data",
    "write-zeroes",
    "overwrite",
)

OPTS: list[cfg.Opt] = [
    cfg.StrOpt(
        "nvme_minimum_level",
        default="clear",
        help="The weakest erase to accept, in NIST SP 800-88's terms: clear or "
        "purge. A drive that cannot reach it is quarantined.",
    ),
    cfg.ListOpt(
        "nvme_methods",
        default=list(METHODS),
        help="Erase methods that may be used. A drive gets the strongest one that "
        "it advertises, whatever the order here. Leave out a method that your "
        "drives get wrong.",
    ),
    cfg.StrOpt(
        "nvme_crypto_format_level",
        default="auto",
        help="What format-crypto counts as: purge, clear, ocp or auto. With ocp it "
        "is a purge only on drives that declare OCP's Datacenter NVMe SSD "
        "Specification. auto is the same, but gives other drives the level of "
        "nvme_minimum_level.",
    ),
    cfg.BoolOpt(
        "nvme_other_ports_unused",
        default=False,
        help="Nothing is connected to a drive's second port, so namespaces that are "
        "attached to it may be erased.",
    ),
    cfg.StrOpt(
        "nvme_verification",
        default="markers",
        help="How an erase is proved: markers checks random blocks that were "
        "written before it, and full also reads the whole drive back.",
    ),
    cfg.FloatOpt(
        "nvme_stall_timeout",
        default=900,
        min=0.1,
        help="Seconds that a drive may go without answering or making progress. "
        "The limits for a format and a sanitize are this, plus time for the "
        "drive's size or its own estimate.",
    ),
    cfg.BoolOpt(
        "nvme_clear_controller_memory",
        default=True,
        help="Zero the controller memory buffer and the persistent memory region, "
        "and quarantine a drive if that fails. Kernel lockdown forbids it: turn "
        "this off there only for drives that you know to have neither.",
    ),
    cfg.ListOpt(
        "nvme_allowed_firmware",
        default=[],
        help="Firmware revisions that a drive may have besides those in its baseline. "
        "Any other change of firmware quarantines it.",
    ),
    cfg.BoolOpt(
        "nvme_lockdown",
        default=False,
        help="After each clean, have drives that support Lockdown prohibit firmware "
        "updates and Security Send. That lasts until a power cycle, and binds you "
        "as well as the tenant.",
    ),
    cfg.IntOpt(
        "nvme_max_wear_percent",
        default=100,
        min=0,
        help="Quarantine a drive that has used more than this much of its rated "
        "endurance. 255 allows any.",
    ),
    cfg.IntOpt(
        "nvme_min_spare_percent",
        default=10,
        min=0,
        max=100,
        help="Quarantine a drive that has less than this much of its spare flash.",
    ),
    cfg.IntOpt(
        "nvme_max_new_media_errors",
        default=10,
        min=0,
        help="Quarantine a drive that has had more than this many media errors "
        "since its last clean.",
    ),
]
