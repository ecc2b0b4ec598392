"""The erase methods, and the choice between them."""

from collections.abc import Callable, Collection
import dataclasses

from nova_pcicare.cleaners import base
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

    @property
    def is_by_host(self) -> bool:
        """Say if we write the blocks ourselves, and so know what they must hold."""
        return not self.sanitize_action and not self.format_erase


def _sanitize(name: str, bit: int, action: pages.SanitizeAction) -> Method:
    return Method(name, "purge", lambda found: bool(found.sanicap >> bit & 1), action)


CRYPTO = _sanitize("sanitize-crypto", 0, pages.SanitizeAction.CRYPTO)
BLOCK = _sanitize("sanitize-block", 1, pages.SanitizeAction.BLOCK)
WRITE_ZEROES = Method("write-zeroes", "clear", lambda found: found.can_write_zeroes)

STRONGEST_FIRST = (
    CRYPTO,
    BLOCK,
    _sanitize("sanitize-overwrite", 2, pages.SanitizeAction.OVERWRITE),
    Method("format-crypto", "purge", lambda found: found.can_format_crypto, 0, 2),
    Method("format-user-data", "clear", lambda found: found.can_format, 0, 1),
    WRITE_ZEROES,
    Method("overwrite", "clear", lambda found: True),
)
_TRAITS = {"HW_NVME_CES": CRYPTO, "HW_NVME_BES": BLOCK, "HW_NVME_WZS": WRITE_ZEROES}


def choose(
    controller: pages.Controller, allowed: Collection[str], floor: str
) -> Method:
    offered = [method for method in STRONGEST_FIRST if method.advertised(controller)]
    for method in offered:
        if method.name in allowed and floor in ("clear", method.level):
            return method
    listing = ", ".join(f"{method.name} ({method.level})" for method in offered)
    raise base.DeviceUnfit(
        f"No method in [pcicare] nvme_methods reaches the level {floor} on this "
        f"drive, which offers {listing}. Change that option or nvme_minimum_level, "
        "or replace the drive."
    )


def traits(controller: pages.Controller) -> frozenset[str]:
    return frozenset(
        trait for trait, method in _TRAITS.items() if method.advertised(controller)
    )
