"""The states of a device, and the only moves between them."""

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


# Any state may also become IN_USE, because a guest that we find on a device is
# a fact, and UNMANAGED, because a cleaner can be configured away.
_NEXT = {
    State.CLEAN: {State.DIRTY, State.HELD, State.QUARANTINED},
    State.IN_USE: {State.DIRTY, State.HELD},
    State.DIRTY: {State.CLEANING, State.HELD, State.QUARANTINED, State.CLEAN},
    State.CLEANING: {State.CLEAN, State.DIRTY, State.HELD, State.QUARANTINED},
    State.HELD: {State.DIRTY},
    State.QUARANTINED: {State.DIRTY, State.HELD},
    State.UNMANAGED: {State.CLEAN, State.DIRTY, State.HELD},
}


def may_follow(before: State, after: State) -> bool:
    return after in _NEXT[before] | {before, State.IN_USE, State.UNMANAGED}
