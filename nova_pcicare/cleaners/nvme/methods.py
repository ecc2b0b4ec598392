"""The erase methods, and the choice between them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
import dataclasses

from nova_pcicare.cleaners import base
from nova_pcicare.cleaners.nvme.drive import Drive, optional
from nova_pcicare.hardware.nvme import pages


@dataclasses.dataclass(frozen=True)
class Method:
    name: str
    level: base.Level
    # Only the capability bits count: a drive may accept what it cannot do.
    advertised: Callable[[pages.Controller], bool]
    sanitize_action: int = 0
    #: The Secure Erase Settings of Format NVM. 0 would erase nothing.
    format_erase: int = 0
    #: What the certificate must say of its level.
    caveat: str = ""

    @property
    def is_by_host(self) -> bool:
        """Say if we write the blocks ourselves, and so know what they must hold."""
        return not self.sanitize_action and not self.format_erase


def _sanitize(name: str, bit: int, action: pages.SanitizeAction) -> Method:
    return Method(name, "purge", lambda found: bool(found.sanicap >> bit & 1), action)


CRYPTO = _sanitize("sanitize-crypto", 0, pages.SanitizeAction.CRYPTO)
BLOCK = _sanitize("sanitize-block", 1, pages.SanitizeAction.BLOCK)
CRYPTO_FORMAT = Method(
    "format-crypto", "purge", lambda found: found.can_format_crypto, 0, 2
)
WRITE_ZEROES = Method("write-zeroes", "clear", lambda found: found.can_write_zeroes)

STRONGEST_FIRST = (
    CRYPTO,
    BLOCK,
    _sanitize("sanitize-overwrite", 2, pages.SanitizeAction.OVERWRITE),
    CRYPTO_FORMAT,
    Method("format-user-data", "clear", lambda found: found.can_format, 0, 1),
    WRITE_ZEROES,
    Method("overwrite", "clear", lambda found: True),
)
_TRAITS = {"HW_NVME_CES": CRYPTO, "HW_NVME_BES": BLOCK, "HW_NVME_WZS": WRITE_ZEROES}


def offered(drive: Drive, floor: str, crypto_format: str) -> Iterator[Method]:
    """Yield the methods that a drive advertises, at the level that each has on it."""
    controller = drive.controller()
    for method in STRONGEST_FIRST:
        if method.advertised(controller):
            depends = method is CRYPTO_FORMAT
            yield _rated(drive, floor, crypto_format) if depends else method


def choose(
    drive: Drive, allowed: Collection[str], floor: str, crypto_format: str
) -> Method:
    for method in offered(drive, floor, crypto_format):
        if method.name in allowed and floor in ("clear", method.level):
            return method
    listing = ", ".join(
        f"{method.name} ({method.level})"
        for method in offered(drive, floor, crypto_format)
    )
    raise base.DeviceUnfit(
        f"No method in [pcicare] nvme_methods reaches the level {floor} on this "
        f"drive, which offers {listing}. Change that option or nvme_minimum_level, "
        "or replace the drive."
    )


def traits(controller: pages.Controller) -> frozenset[str]:
    return frozenset(
        trait for trait, method in _TRAITS.items() if method.advertised(controller)
    )


def is_ocp(drive: Drive) -> bool:
    return bool(optional(lambda: pages.is_ocp_log(drive.do.ocp_log())))


def _rated(drive: Drive, floor: str, rule: str) -> Method:
    """NVMe does not promise that a crypto format reaches caches and spare flash."""
    if rule == "purge" or (rule != "clear" and is_ocp(drive)):
        return CRYPTO_FORMAT
    why = "The drive does not declare OCP's datacenter specification"
    if rule == "auto" and floor == "purge":
        caveat = f"{why}, so its crypto format is only assumed to be a purge."
        return dataclasses.replace(CRYPTO_FORMAT, caveat=caveat)
    if rule == "clear":
        why = "[pcicare] nvme_crypto_format_level is clear"
    caveat = f"{why}, so the crypto format counts as a clear."
    return dataclasses.replace(CRYPTO_FORMAT, level="clear", caveat=caveat)
