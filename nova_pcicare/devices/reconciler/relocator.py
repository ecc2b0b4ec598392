"""Has servers follow their drives to other addresses on this host.

Nothing records that this is under way. Each run starts from where the drives are, so
it also finishes one that a crash cut short.
"""

from __future__ import annotations

import collections
from collections.abc import Callable, Collection, Mapping
import dataclasses
import threading

from nova_pcicare.devices.host import Host, Relocation
from nova_pcicare.devices.reconciler.publisher import Publisher
from nova_pcicare.devices.rules.drive import Drive
from nova_pcicare.devices.rules.facts import Claim
from nova_pcicare.devices.rules.states import State


def is_astray(drive: Drive) -> bool:
    """Is it a server's, and known to be in a slot by which that server lacks it?"""
    known = drive.present and drive.serial is not None and not drive.sighting.doubt
    return known and drive.state is State.IN_USE and drive.claimed_at != drive.address


def _surely_astray(
    drives: Collection[Drive], can_be_read: Callable[[Drive], bool]
) -> list[Drive]:
    """A drive may be taken for its twin, which a new drive can turn out to be."""
    unread = (d for d in drives if d.present and d.serial is None)
    if any(drive.state is State.DIRTY and can_be_read(drive) for drive in unread):
        return []
    count = collections.Counter(drive.serial for drive in drives)
    return [drive for drive in drives if is_astray(drive) and count[drive.serial] == 1]


@dataclasses.dataclass
class Relocator:
    host: Host
    publisher: Publisher
    enforcing: bool
    #: A device that has no serial number to read, such as a GPU, is nobody's twin.
    can_be_read: Callable[[Drive], bool]
    _turn: threading.Lock = dataclasses.field(default_factory=threading.Lock)

    def wait(self) -> None:
        """Return once no claim is half way to its new slot."""
        with self._turn:
            pass

    def run(self) -> bool:
        """Move every claim that can be moved. Return whether any was."""
        if not self.enforcing:
            return False
        with self._turn, self.host.locked():
            drives = self.publisher.survey(self.host.listings()).values()
            moves = self._unblocked(
                self._wanted(_surely_astray(drives, self.can_be_read))
            )
            if not moves:
                return False
            self.host.relocate(list(moves.values()))
            self.publisher.survey(self.host.listings())
        return True

    def _wanted(self, strays: list[Drive]) -> dict[str, Relocation]:
        domains = self.host.domains() if strays else {}
        running = {at: found.uuid for at, found in domains.items() if found.running}
        moves = {}
        for drive in strays:
            uuid = drive.server_uuid
            if uuid is None or uuid in running.values() or drive.address in running:
                continue
            server = self.host.server(uuid)
            if not server.lives_here or server.moving:
                continue
            if drive.claimed_at or self.host.lacks_a_device(uuid):
                claim = Claim(uuid, drive.serial, drive.sighting.insertion)
                moves[drive.address] = Relocation(
                    claim, drive.claimed_at, drive.address
                )
        return moves

    def _unblocked(self, moves: Mapping[str, Relocation]) -> Mapping[str, Relocation]:
        """Leave out moves into slots whose claims stay, and those that wait on them."""
        claimed = self.host.claims().keys()
        while staying := (claimed & moves) - {move.old for move in moves.values()}:
            moves = {at: move for at, move in moves.items() if at not in staying}
        return moves
