"""Proves an erase: random markers that are written before it must be gone after.

Erased blocks may read as noise, so "all zeros" is no test for every drive. But if
the marked blocks come back blank, then so must every other block that we read.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
import random
import secrets

from nova_pcicare.cleaners import base
from nova_pcicare.cleaners.nvme.drive import Drive
from nova_pcicare.hardware.nvme import pages
from nova_pcicare.privsep.nvme import operations

# Shared between the namespaces, so that the cost does not grow with the drive.
_MOST_MARKERS = 256
_FEWEST_MARKERS = 16


class Markers:
    """The token alone says where they lie, so a checkpoint needs no more."""

    def __init__(
        self,
        drive: Drive,
        namespaces: Sequence[pages.Namespace],
        token: bytes | None = None,
    ) -> None:
        self._drive = drive
        self.namespaces = namespaces
        self.token = token or secrets.token_bytes(operations.TOKEN_BYTES)
        chance = random.Random(self.token)
        total = sum(namespace.size_bytes for namespace in namespaces)
        count = min(max(total >> 20, _FEWEST_MARKERS), _MOST_MARKERS)
        self._marked: dict[int, list[int]] = {}
        self._unmarked: dict[int, list[int]] = {}
        for namespace in namespaces:
            share = count * namespace.size_bytes // total + 1
            marked = _spread(chance, namespace.blocks, share)
            marked |= {0, namespace.blocks - 1}
            others = _spread(chance, namespace.blocks, share) - marked
            self._marked[namespace.nsid] = sorted(marked)
            self._unmarked[namespace.nsid] = sorted(others)

    def plant(self) -> None:
        for nsid, lbas in self._marked.items():
            self._drive.pause()
            self._drive.do.mark(nsid, lbas, self.token)
        # A marker that never landed would be "gone" after any erase.
        if set(self._sample(self._marked)) != {operations.MARKED}:
            raise base.DeviceUnfit(
                "The drive accepts writes but does not keep them, so an erase cannot "
                "be proved. Replace it."
            )

    def any_survives(self) -> bool:
        return operations.MARKED in self._sample(self._marked)

    def verify(
        self, zeroed: bool, full: bool, progress: Callable[[float], None]
    ) -> str:
        """Return what was proved, in words for the certificate."""
        found = self._sample(self._marked)
        survivors = found.count(operations.MARKED)
        if survivors:
            raise _kept_data(f"{survivors} of {len(found)} markers survived")
        blank = zeroed or operations.OTHER not in found
        others = self._sample(self._unmarked)
        if operations.MARKED in others or (
            blank and operations.OTHER in found + others
        ):
            raise _kept_data("blocks that should be blank are not")
        proved = f"{len(found)} markers gone"
        if not full:
            return f"markers: {proved}"
        token = None if blank else self.token
        for nsid, first, count in self._drive.slices(self.namespaces, progress):
            block = self._drive.do.find_data(nsid, first, count, token)
            if block is not None:
                raise _kept_data(f"block {block} of namespace {nsid} holds data")
        size = sum(namespace.size_bytes for namespace in self.namespaces)
        outcome = "blank" if blank else "noise without a marker"
        return f"full: {proved}, {size} bytes read back as {outcome}"

    def _sample(self, places: dict[int, list[int]]) -> list[int]:
        found: list[int] = []
        for nsid, lbas in places.items():
            self._drive.pause()
            found += self._drive.do.sample(nsid, lbas, self.token)
        return found


def _spread(chance: random.Random, blocks: int, count: int) -> set[int]:
    """Pick one block from each of that many equal stretches."""
    # Python keeps only random() itself the same from release to release.
    return {
        min(int((stretch + chance.random()) * blocks / count), blocks - 1)
        for stretch in range(count)
    }


def _kept_data(evidence: str) -> base.DeviceUnfit:
    return base.DeviceUnfit(
        f"The drive reported a successful erase but kept data: {evidence}. Replace "
        "it, or take the method out of [pcicare] nvme_methods."
    )
