"""The states of a device, and the causes of its release. The names are public."""

import enum


class State(str, enum.Enum):
    CLEAN = "clean"
    IN_USE = "in-use"
    DIRTY = "dirty"
    CLEANING = "cleaning"
    HELD = "held"
    QUARANTINED = "quarantined"
    UNMANAGED = "unmanaged"


#: Shown in place of ``dirty`` and ``clean``, whose rules still apply.
GIVEN_BACK, RETIRED = "given-back", "retired"
SHOWN = (*(state.value for state in State), GIVEN_BACK, RETIRED)
#: For a drive that left with data, and for a device that no plugin looks after.
DEPARTED, UNPROTECTED = "departed", "unprotected"


class Cause(str, enum.Enum):
    """Why a device lost its server. A failed build counts as a delete."""

    DELETE = "delete"
    MOVE = "move"
    SHELVE = "shelve"
    EVACUATE = "evacuate"
    #: These two have no delay of their own, and get the longest.
    REPLACE = "replace"
    UNKNOWN = "unknown"
