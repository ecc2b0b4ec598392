"""Finds ``[pci] device_spec`` settings that nova accepts but that void one-time use."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from nova import exception
from nova.compute import pci_placement_translator as translator
import nova.conf
from oslo_utils import strutils

from nova_pcicare import errors

CONF = nova.conf.CONF

_OPTION = "[pci] device_spec"


def is_one_time_use(spec: Any) -> bool:
    """Nova checks the tag and tidies its spelling only from 32."""
    typed = spec.get_tags().get("one_time_use") if spec else None
    try:
        return typed is not None and bool(strutils.bool_from_string(typed, strict=True))
    except ValueError:
        raise errors.SettingsError(
            _OPTION, f"one_time_use cannot be {typed!r}", 'Give "true" or "false"'
        ) from None


def resource_class(spec: Any, vendor_id: str, product_id: str) -> str:
    named = spec.get_tags().get("resource_class")
    return str(translator.get_resource_class(named, vendor_id, product_id))


def spec_of(whitelist: Any, device: Mapping[str, Any]) -> Any:
    try:
        return next((spec for spec in whitelist.specs if spec.match(device)), None)
    except exception.PciConfigInvalidSpec:
        # As nova does, for a domain of more than 16 bits, such as Intel VMD's.
        return None


def mistakes(
    whitelist: Any, host_devices: Iterable[Mapping[str, Any]]
) -> Iterator[errors.SettingsError]:
    """``host_devices`` have the keys of the libvirt driver's PCI listing."""
    for spec in filter(is_one_time_use, whitelist.specs):
        if not CONF.pci.report_in_placement:
            yield errors.SettingsError(
                "[pci] report_in_placement",
                "it is off, so a one_time_use device cannot be reserved",
                "Set it to true",
            )
        if spec.get_tags().get("physical_network"):
            yield errors.SettingsError(
                _OPTION,
                f"{spec.dev_spec_conf} has both one_time_use and physical_network, "
                "but nova never reserves a device that belongs to neutron",
                "Remove one of the two",
            )
    devices = list(host_devices)
    specs = {device["address"]: spec_of(whitelist, device) for device in devices}
    for device in devices:
        parent = device.get("parent_addr")
        if specs[device["address"]] and is_one_time_use(specs.get(parent)):
            yield errors.SettingsError(
                _OPTION,
                f"{parent} is one_time_use, but its virtual function "
                f"{device['address']} is offered too, and reaches the same hardware",
                "Offer only the physical function, by giving its product_id",
            )
        elif parent and is_one_time_use(specs[device["address"]]):
            yield errors.SettingsError(
                _OPTION,
                f"{device['address']} is one_time_use, but it is a virtual function, "
                "which cannot be cleaned apart from its siblings",
                "Offer the physical function instead, by giving its product_id",
            )


def shared_groups(
    one_time_use: Iterable[str], groups: Mapping[str, str | None]
) -> Iterator[str]:
    """``groups`` has the IOMMU group of each function that nova offers."""
    for address in one_time_use:
        group = groups.get(address)
        # The functions of one card, such as a GPU and its audio, go out together.
        card = address.rpartition(".")[0]
        others = [at for at in groups if groups[at] == group and card not in at]
        if group and others:
            yield (
                f"{address} shares IOMMU group {group} with {', '.join(others)}, so "
                "while a guest has one of those, no other guest can have it, and a "
                "drive cannot be cleaned. Move it to a group of its own, or enable ACS."
            )
