"""What a clean has to say on its certificate."""

from __future__ import annotations

import dataclasses


@dataclasses.dataclass
class Findings:
    notes: list[str] = dataclasses.field(default_factory=list)
    #: Each quarantines the drive once it is erased, and says what to do.
    problems: list[str] = dataclasses.field(default_factory=list)


def withheld(what: str) -> str:
    return (
        f"The drive no longer shows {what}, as it did for its baseline. Power-cycle "
        "the host; if that is how it now is, run 'nova-pcicare device relearn'."
    )
