"""The supported releases of nova, and all that differs between them.

Vendors backport, so each difference is found by what nova has, not by its number.
"""

from __future__ import annotations

from collections.abc import Collection
from importlib import metadata
import pkgutil
from typing import Any, cast

from nova_pcicare import errors

USES = ("nova.objects.instance:Instance._context",)

SUPPORTED_RELEASES = range(27, 35)
SUPPORTED = f"nova {SUPPORTED_RELEASES[0]} to {SUPPORTED_RELEASES[-1]}"


def require_tested(allow_newer: bool) -> None:
    version = metadata.version("nova")
    release = int(version.partition(".")[0])
    newer = release > SUPPORTED_RELEASES[-1]
    if release not in SUPPORTED_RELEASES and not (newer and allow_newer):
        try_it = " To try this one, set [pcicare] allow_newer_nova." if newer else ""
        raise errors.UnsupportedNova(
            f"This is nova {version}, with which nova-pcicare has not been tested. "
            f"Install {SUPPORTED}, or a later nova-pcicare.{try_it}"
        )


def has_one_time_use() -> bool:
    """From 32, nova tags and reserves such a device itself."""
    provider = "nova.compute.pci_placement_translator:PciResourceProvider"
    return hasattr(pkgutil.resolve_name(provider), "_handle_one_time_use")


def leaving_devices(pci_tracker: Any) -> Collection[str]:
    """Return the absent devices that nova will drop once freed. It does from 31.2."""
    return tuple(getattr(pci_tracker, "to_be_removed_when_freed", ()))


def compute_node_id(instance: Any) -> int | None:
    """A server names its node's row from 28."""
    if "compute_id" in instance.fields:
        return cast("int | None", instance.compute_id)
    nodes = pkgutil.resolve_name("nova.objects:ComputeNode")
    node = nodes.get_by_host_and_nodename(
        instance._context, instance.host, instance.node
    )
    return int(node.id)


def fits_ironic_driver() -> bool:
    """Until 29, nova writes to Ironic through a client with other errors and names."""
    return not hasattr(
        pkgutil.resolve_name("nova.virt.ironic.driver"), "client_wrapper"
    )


def require_ironic_driver() -> None:
    if not fits_ironic_driver():
        raise errors.UnsupportedNova(
            "This nova's Ironic driver uses ironicclient, and pcicare.IronicDriver "
            "adds nothing to it before nova 29. Set [DEFAULT] compute_driver = "
            "ironic.IronicDriver. The other parts of nova-pcicare are not affected."
        )
