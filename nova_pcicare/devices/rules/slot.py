"""A PCI address, which is all that nova, placement and libvirt know of a device."""

from __future__ import annotations

import dataclasses

# Nova saves a claim after we do, so after a crash its row can be a claim behind.
_EARLIER_CLAIMANTS = 3


@dataclasses.dataclass(frozen=True)
class Slot:
    address: str
    cleaner: str | None = None
    resource_class: str | None = None
    provider_uuid: str | None = None
    #: The provider's generation when we last saw it. Every use raises it.
    generation: int | None = None
    #: We left it at reserved 0, so a reservation found on it is someone else's.
    offered: bool = False
    #: Those of our traits that we last saw on the provider.
    shown: tuple[str, ...] = ()
    #: The last few servers that claimed it.
    claimants: tuple[str, ...] = ()
    #: The server that claims it but has its data on another drive, and the cure.
    other_claim: str | None = None
    wrong_drive: str | None = None
    is_storage: bool = False
    #: A cold migration can copy its data.
    copyable: bool = False

    def claimed_by(self, server_uuid: str) -> Slot:
        earlier = [known for known in self.claimants if known != server_uuid]
        claimants = (*earlier[-_EARLIER_CLAIMANTS:], server_uuid)
        return dataclasses.replace(self, claimants=claimants)
