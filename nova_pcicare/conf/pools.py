"""Options for shared storage."""

from oslo_config import cfg

OPTS: list[cfg.Opt] = [
    cfg.StrOpt(
        "shared_disk_provider",
        default="auto",
        mutable=True,
        help="The pool that holds this host's instance disks: a provider with "
        "DISK_GB and MISC_SHARES_VIA_AGGREGATE, in an aggregate with the host. "
        "'auto' takes the only such provider, a name or UUID picks one of several, "
        "and 'none' keeps the disks on the host's own inventory. Allocations follow "
        "a change of this option.",
    ),
]
