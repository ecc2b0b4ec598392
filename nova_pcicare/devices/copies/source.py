"""The source's half of a cold migration's copy. It leads, and serves only meanwhile."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
import contextlib
import dataclasses
from typing import Any

from nova_pcicare import errors
from nova_pcicare.cleaners.nvme.shapes import Shape
from nova_pcicare.devices.copies.ends import Ends, Leg
from nova_pcicare.devices.rules.drive import Copy


@dataclasses.dataclass(frozen=True)
class Journey:
    server_uuid: str
    #: The ``id`` of nova's migration.
    migration: int
    source: str
    destination: str
    #: The slots of the drives to copy.
    slots: Collection[str]
    #: Where the source listens.
    ip_address: str
    ports: tuple[int, int]
    #: Runs an operation on the destination.
    ask: Callable[..., Any]


@dataclasses.dataclass
class Source:
    ends: Ends
    journey: Journey

    def rehearse(self) -> None:
        """Do all that can be done under a running guest, a connection included."""
        self._copy(lambda fraction: None, rehearsal=True)

    def copy(self, report: Callable[[float], None]) -> None:
        """Return once the destination has checked every drive."""
        self.ends.note_checked(self._copy(report, rehearsal=False))

    def _copy(self, report: Callable[[float], None], rehearsal: bool) -> list[Leg]:
        with contextlib.ExitStack() as held:
            legs = self._begin(held, rehearsal)
            try:
                for leg in () if rehearsal else legs:
                    self.ends.note(leg.drive, leg.copy, f"copying {leg.copy.other_end}")
                self.ends.watch(legs, report)
            except errors.CleanFailed as error:
                held.close()
                raise errors.CleanFailed(f"{error} {self._its_side()}") from error
        self._ask("copy_end")
        return legs

    def _begin(self, held: contextlib.ExitStack, rehearsal: bool) -> list[Leg]:
        journey, legs, offered = self.journey, [], []
        copy = Copy(journey.migration, True, journey.destination)
        theirs = self.ends.drives_of(journey.server_uuid)
        drives = [drive for drive in theirs if drive.address in journey.slots]
        if len(drives) != len(journey.slots):
            raise errors.PciCareError(
                "One of its drives is not where it was. See 'nova-pcicare device list'."
            )
        for drive in drives:
            end = held.enter_context(self.ends.opened(drive, borrow=not rehearsal))
            shape = Shape.recorded(drive.baseline) if rehearsal else end.expose()
            port, certificate = end.send(journey.ip_address, journey.ports)
            legs.append(Leg(drive, end, copy, shape.media_bytes))
            offered.append(
                {"resource_class": drive.slot.resource_class, "shape": shape}
                | {"serial": drive.serial, "port": port, "certificate": certificate}
            )
        answers: Sequence[Any] = self._ask(
            "copy_begin",
            source=journey.source,
            ip_address=journey.ip_address,
            drives=offered,
            rehearsal=rehearsal,
        )
        for leg, answer in zip(legs, answers):
            leg.copy = dataclasses.replace(copy, serial=answer["serial"])
            leg.end.admit(answer["certificate"])
        return legs

    def _its_side(self) -> str:
        """A broken connection here may be a broken drive there."""
        try:
            self._ask("copy_end")
        except errors.PciCareError as error:
            return str(error)
        return ""

    def _ask(self, operation: str, **more: Any) -> Any:
        journey = self.journey
        try:
            return journey.ask(
                operation,
                server=journey.server_uuid,
                migration=journey.migration,
                **more,
            )
        except errors.PciCareError as error:
            raise errors.PciCareError(f"{journey.destination}: {error}") from error
