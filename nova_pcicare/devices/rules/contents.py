"""What is on a drive, and the evidence that it has stayed so.

Contents are recorded when an erase ends, a guest gets the drive, or custody has a
gap. They are never worked out from anything else.
"""

from __future__ import annotations

import dataclasses
import enum
from typing import ClassVar, Union

from nova_pcicare.cleaners.base import WriteCounters
from nova_pcicare.devices.rules.states import Cause


@dataclasses.dataclass(frozen=True)
class Tenant:
    server_uuid: str
    project_id: str | None = None
    #: The server's migrations up to this id came before it got the drive.
    after_migration: int | None = None
    #: Why it left the drive. None until then, and once its data is erased.
    cause: Cause | None = None
    #: It lives on elsewhere, and neither took this data along nor gave it up.
    only_copy: bool = False


@dataclasses.dataclass(frozen=True)
class Erased:
    kind: ClassVar[str] = "erased"
    has_data: ClassVar[bool] = False
    #: The last server to have the drive.
    tenant: Tenant | None = None
    #: Its certificate's ID. An earlier release's certificate has none.
    certificate: str | None = None
    #: The reason, if someone's word took the place of the erase.
    trusted: str | None = None


@dataclasses.dataclass(frozen=True)
class ServerData:
    kind: ClassVar[str] = "server"
    has_data: ClassVar[bool] = True
    tenant: Tenant


@dataclasses.dataclass(frozen=True)
class Unknown:
    kind: ClassVar[str] = "unknown"
    why: str
    #: The last server that is known to have had the drive.
    tenant: Tenant | None = None
    #: False once it was read and found blank, and for a slot with no drive yet.
    has_data: bool = True


Contents = Union[Erased, ServerData, Unknown]


@dataclasses.dataclass(frozen=True)
class Seal:
    """A drive's own count of writes, which shows whether its contents changed."""

    counters: WriteCounters | None = None
    #: They were seen to rise. Some drives' never do, and QEMU's restart at 0.
    proven: bool = False
    #: We have let nothing write to the drive since we last tried to read them.
    current: bool = False
    #: Of what its last clean left on it, if that does not read as blank.
    fingerprint: str | None = None

    @property
    def can_tell(self) -> bool:
        return self.current and self.counters is not None

    def shows_unchanged(self, now: WriteCounters | None) -> bool:
        return self.can_tell and self.proven and now == self.counters

    def shows_written(self, now: WriteCounters | None) -> bool:
        return self.current and _rose(self.counters, now)

    def renewed(self, now: WriteCounters | None) -> Seal:
        proven = _rose(self.counters, now) or (self.proven and now == self.counters)
        return Seal(now, proven, True, self.fingerprint)

    def broken(self) -> Seal:
        return dataclasses.replace(self, current=False)


def _rose(then: WriteCounters | None, now: WriteCounters | None) -> bool:
    if then is None or now is None or now == then:
        return False
    return now.commands >= then.commands and now.data_units >= then.data_units


class Exposure(enum.IntEnum):
    """How open to writes a drive was during a gap, by all evidence but its seal."""

    #: It stayed plugged in, and nova and placement show that nobody had it.
    NONE = 0
    #: Nothing shows that it left or was used, and nothing shows that it was not.
    UNWATCHED = 1
    #: It left the host, or the records that would show its use are gone.
    AWAY = 2
    #: Nova or placement shows a use that the ledger missed.
    USED = 3


@dataclasses.dataclass(frozen=True)
class Gap:
    """A time in which the drive could have been written without our record of it."""

    exposure: Exposure
    why: str
    #: If the contents are lost track of, someone may want them, whatever they are.
    wanted: bool = False
