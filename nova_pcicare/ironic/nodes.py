"""What Ironic says of a node, and what that means for placement."""

from collections.abc import Container
import dataclasses
import enum

from nova_pcicare import text

LOCKED = "is locked by another operation"
TAKEN = "is taken by another instance"


@dataclasses.dataclass(frozen=True, slots=True)
class Node:
    provision_state: str | None
    power_state: str | None
    instance: str | None
    maintenance: bool
    locked: bool = False


class Verdict(enum.Enum):
    OFFER = enum.auto()
    RESERVE = enum.auto()
    LEAVE = enum.auto()


def obstacle(node: Node | None, instance: str | None = None) -> str | None:
    """Why a build cannot go on, or None. ``instance`` should be on the node by now.

    Tenants see this in a fault, so it names no other instance and no reason for
    maintenance.
    """
    if node is None:
        return "has left Ironic or this compute service"
    if node.instance != instance:
        return TAKEN if node.instance else "was taken away from this build"
    if node.maintenance:
        return "is in maintenance"
    if node.provision_state != "available":
        return f"is in state '{text.one_line(node.provision_state)}'"
    if node.power_state in (None, "error"):
        return "has no known power state"
    return LOCKED if node.locked else None


def verdict(node: Node | None, exempt: Container[str] = ()) -> Verdict:
    """``exempt`` holds the servers whose allocation alone is to guard their node."""
    if obstacle(node) is None:
        return Verdict.OFFER
    if node and node.instance and node.instance in exempt and not node.maintenance:
        return Verdict.LEAVE
    return Verdict.RESERVE
