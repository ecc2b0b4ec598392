"""Options for certificates, and for what tenants and auditors are told."""

from oslo_config import cfg

LONGEST_TEXT = 200

OPTS: list[cfg.Opt] = [
    cfg.StrOpt(
        "certificate_responsible",
        default="",
        max_length=LONGEST_TEXT,
        help="Who answers for erases on this host, as certificates are to say: a name "
        f"or team, and a contact. Up to {LONGEST_TEXT} characters.",
    ),
    cfg.StrOpt(
        "certificate_location",
        default="",
        max_length=LONGEST_TEXT,
        help="Where this host is, as certificates are to say. Up to "
        f"{LONGEST_TEXT} characters.",
    ),
    cfg.DictOpt(
        "certificate_property_numbers",
        default={},
        help="Your asset tags for certificates, as serial:tag pairs.",
    ),
    cfg.BoolOpt(
        "server_events",
        default=True,
        help="Record in a server's list of events, which its project can read, that "
        "its device was erased, or that a move left its data behind. While the "
        "conductor is down these events wait, and delay no erase. None is recorded "
        "under observe_only.",
    ),
]
