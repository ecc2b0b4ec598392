"""What Ironic says of a node, and what that means for placement."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping
import dataclasses
import enum
from typing import Any

import os_resource_classes

from nova_pcicare import text

LOCKED = "is locked by another operation"
TAKEN = "is taken by another instance"


@dataclasses.dataclass(frozen=True)
class Description:
    """What the scheduler chooses a node by."""

    #: As placement spells it.
    resource_class: str | None
    traits: frozenset[str] = frozenset()
    architecture: str = ""
    capabilities: str = ""


def describe(
    resource_class: str | None,
    traits: Iterable[str] | None,
    properties: Mapping[str, Any] | None,
) -> Description:
    properties = properties or {}
    return Description(
        os_resource_classes.normalize_name(resource_class),
        frozenset(traits or ()),
        str(properties.get("cpu_arch") or ""),
        str(properties.get("capabilities") or ""),
    )


@dataclasses.dataclass(frozen=True)
class Node:
    provision_state: str | None
    power_state: str | None
    instance: str | None
    maintenance: bool
    description: Description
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
    if node.description.resource_class is None:
        return "has no resource class"
    return LOCKED if node.locked else None


def mismatch(description: Description, extra_specs: Mapping[str, str]) -> str | None:
    """Why a flavor that was scheduled to a node does not fit it now, or None."""
    classes = []
    for key, value in extra_specs.items():
        kind, _, name = key.partition(":")
        present, required = name in description.traits, value == "required"
        if kind.startswith("trait") and present != required:
            return "does not have the traits that the build asks for"
        if kind.startswith("resources") and name.startswith("CUSTOM_") and value != "0":
            classes.append(name)
    if classes and description.resource_class not in classes:
        return "is no longer of the flavor's resource class"
    return None


def verdict(node: Node | None, exempt: Container[str] = ()) -> Verdict:
    """``exempt`` holds the servers whose allocation alone is to guard their node."""
    if obstacle(node) is None:
        return Verdict.OFFER
    if node and node.instance and node.instance in exempt and not node.maintenance:
        return Verdict.LEAVE
    return Verdict.RESERVE
