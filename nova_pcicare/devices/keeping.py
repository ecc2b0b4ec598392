"""Whether a server keeps its devices' data when it is moved, and how to waive that."""

from __future__ import annotations

from collections.abc import Mapping

from nova_pcicare import errors, text

#: A flavor's extra spec, and a server's property that overrides it.
KEY = "pcicare:data"
_VALUES = {"keep": True, "discard": False}


class BadValue(errors.PciCareError):
    pass


def read(settings: Mapping[str, str]) -> bool | None:
    """Return None if they do not say."""
    for key, typed in settings.items():
        if key.strip().lower() == KEY:
            if (keep := _VALUES.get(typed.strip().lower())) is None:
                raise BadValue(
                    f"{KEY} cannot be '{text.one_line(typed)}'. Give keep or discard."
                )
            return keep
    return None


def keeps(
    properties: Mapping[str, str], extra_specs: Mapping[str, str], is_storage: bool
) -> bool:
    """A value that cannot be read waives nothing."""
    try:
        wishes = (read(settings) for settings in (properties, extra_specs))
        return next((wish for wish in wishes if wish is not None), is_storage)
    except BadValue:
        return True


def refusal(why: str) -> str:
    return (
        f"This server keeps the data on its local drives, and {why}. To give that "
        f"data up, set the server's property {KEY}=discard and try again. The other "
        "value is keep."
    )


SHELVE = refusal("a shelve cannot")
LIVE_MIGRATION = refusal("a live migration cannot")
OTHER_HOST = refusal("a move to another host can copy only NVMe drives")
OTHER_CELL = refusal("a move to another cell cannot")
NOT_COPIED = refusal("it could not be copied")
OTHER_DRIVES = refusal("this move would leave one of those drives behind")
FEWER_DRIVES = refusal("the new flavor does not have each of those drives")
