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
        help="What format-crypto counts as: purge, clear, ocp or auto. With ocp it is "
        "a purge only on drives that declare OCP's Datacenter NVMe SSD Specification. "
        "auto is the same, but gives other drives the level of nvme_minimum_level. The "
        "certificate then says if a purge is assumed. NVMe specifies only that a "
        "sanitize reaches a drive's caches and spare flash, while OCP asks that of a "
        "crypto format too.",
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
        help="How an erase is proved: markers checks random blocks that were written "
        "before it, and full also reads the whole drive back. The markers go into the "
        "first and last block of each namespace, and into each of 16 to 256 equal "
        "parts of the drive. They catch a drive that erases nothing, or that skips a "
        "namespace or a hundredth of a large drive in one piece. Use full to catch a "
        "single block. After a crypto erase a drive may read as noise, and full can "
        "then only search that for the markers.",
    ),
    cfg.FloatOpt(
        "nvme_stall_timeout",
        default=900,
        min=0.1,
        help="Seconds that a drive may go without answering or making progress. A "
        "format or a sanitize may take this long, plus the longer of the drive's size "
        "at 50 MiB/s and three times the drive's own estimate. A sanitize has stalled "
        "when its progress stands still for the longest of this option, the estimate "
        "and a twentieth of that limit. A drive that reports no progress has only the "
        "limit.",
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
        "Any other change of firmware quarantines it. An allowed revision joins the "
        "drive's baseline at its next clean.",
    ),
    cfg.BoolOpt(
        "nvme_lockdown",
        default=False,
        help="After each clean, have drives that support Lockdown prohibit firmware "
        "updates and Security Send. That lasts until a power cycle, and binds you as "
        "well as the tenant. It also binds your steps, but not a BMC. Only the next "
        "clean sets it again, so run 'device clean' to lock an idle drive after a "
        "power cycle. The certificate says what was prohibited. A drive that can "
        "prohibit nothing is still offered.",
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
        help="Quarantine a drive that has less than this much of its spare flash. A "
        "drive that reports 0 with a threshold of 0 is not judged.",
    ),
    cfg.IntOpt(
        "nvme_max_new_media_errors",
        default=10,
        min=0,
        help="Quarantine a drive that has had more than this many media errors since "
        "its last clean. 'device release' accepts them. On some drives a tenant can "
        "raise the count, by marking blocks as uncorrectable and reading them.",
    ),
]
