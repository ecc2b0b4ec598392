"""The destination's half of a cold migration's copy, as two operations."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent import futures
import contextlib
import dataclasses
import threading
from typing import Any

from nova_pcicare import errors
from nova_pcicare.cleaners.nvme.shapes import Shape
from nova_pcicare.devices.copies import pairing
from nova_pcicare.devices.copies.ends import Ends, Leg
from nova_pcicare.devices.copies.pairing import Candidate
from nova_pcicare.devices.host import Host
from nova_pcicare.devices.rules.drive import Copy, Drive


@dataclasses.dataclass
class Destination:
    ends: Ends
    host: Host
    #: Checks a server's slots as before its guest starts, since a copy writes too.
    require_own_drives: Callable[[str, Sequence[str]], None]
    _outcomes: dict[int, futures.Future[None]] = dataclasses.field(default_factory=dict)

    def begin(
        self,
        server: str,
        migration: int,
        source: str,
        ip_address: str,
        drives: Sequence[Any],
        rehearsal: bool,
    ) -> list[dict[str, Any]]:
        """Connect to each of these drives. A rehearsal then writes nothing."""
        ours = self._awaiting(server, migration)
        copy = Copy(migration, False, source)
        for drive in ours:
            self.ends.note(drive, copy)
        self.require_own_drives(server, [drive.address for drive in ours])
        with contextlib.ExitStack() as held:
            ends = [held.enter_context(self.ends.opened(d, borrow=True)) for d in ours]
            sources = list(map(Candidate.parse, drives))
            targets = [
                Candidate(drive.slot.resource_class, end.shape())
                for drive, end in zip(ours, ends)
            ]
            legs, answers = [], []
            for sent, at in zip(drives, pairing.pair(sources, targets)):
                shape = Shape.parse(sent["shape"])
                named = dataclasses.replace(copy, serial=sent["serial"])
                legs.append(leg := Leg(ours[at], ends[at], named, shape.media_bytes))
                if not rehearsal:
                    self.ends.note(leg.drive, named, f"copying {named.other_end}")
                    leg.end.impose(shape)
                proof = leg.end.receive(ip_address, sent["port"], sent["certificate"])
                answers.append({"serial": leg.drive.serial, "certificate": proof})
            self._outcomes[migration] = futures.Future()
            work = held.pop_all(), legs, rehearsal, self._outcomes[migration]
            threading.Thread(target=self._see_through, args=work, daemon=True).start()
        return answers

    def end(self, server: str, migration: int) -> None:
        """Return once the copy is checked and the drives are free for the guest."""
        if (outcome := self._outcomes.pop(migration, None)) is None:
            raise errors.PciCareError("Its nova-compute restarted during the copy.")
        outcome.result()

    def _awaiting(self, server: str, migration: int) -> list[Drive]:
        """Only what nova's present migration claimed, and no guest has yet had."""
        found, domains = self.host.server(server), self.host.domains()
        coming = found.moving and not (found.move_died or found.lives_here)
        claimed = [
            drive
            for drive in self.ends.drives_of(server)
            if drive.slot.copyable and drive.address not in domains
            if drive.contents.tenant
            and drive.contents.tenant.after_migration == migration
        ]
        if not (coming and claimed and self.host.last_migration(server) == migration):
            raise errors.PciCareError(
                "Nova is not moving that server to an NVMe drive there."
            )
        return claimed

    def _see_through(
        self,
        held: contextlib.ExitStack,
        legs: Sequence[Leg],
        rehearsal: bool,
        outcome: futures.Future[None],
    ) -> None:
        """Ends by itself, so that a source that has died holds no drive here."""
        try:
            with held:
                self.ends.watch(legs, lambda fraction: None)
            self.ends.note_checked(() if rehearsal else legs)
        except Exception as error:
            outcome.set_exception(error)
        else:
            outcome.set_result(None)
