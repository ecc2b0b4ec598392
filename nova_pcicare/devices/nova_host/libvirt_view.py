"""What libvirt knows: which domain names which device, and a device's class."""

from __future__ import annotations

from collections.abc import Iterator, Set
import contextlib
import re
from typing import Any

from lxml import etree
from nova.virt.libvirt import driver as nova_driver

from nova_pcicare.boundary.contract import LIBVIRT
from nova_pcicare.cleaners.base import Device
from nova_pcicare.devices.nova_host import outage
from nova_pcicare.devices.rules.facts import Domain
from nova_pcicare.hardware import pci_address

USES = (
    "nova.virt.libvirt.host:Host.write_instance_config(xml)",
    f"{LIBVIRT}._get_mediated_device_information(devname)",
    f"{LIBVIRT}._host",
)

_PCI_SOURCES = (
    "devices/hostdev[@type='pci']/source/address"
    " | devices/interface[@type='hostdev']/source/address[@bus]"
    " | devices/disk//source[@type='pci']/address"
)
_PARTS = ("domain", "bus", "slot", "function")
_MDEV_SOURCES = "devices/hostdev[@type='mdev']/source/address/@uuid"
_PHYSICAL_FUNCTION = "capability/capability[@type='phys_function']/address"


def addresses_in(domain_xml: str) -> set[str]:
    return set(map(_address, _parse(domain_xml).xpath(_PCI_SOURCES)))


class LibvirtView:
    def __init__(self, driver: Any) -> None:
        self._driver = driver
        self._about_to_exist: dict[object, tuple[Domain, set[str]]] = {}

    @contextlib.contextmanager
    def defining(self, domain: Domain, addresses: set[str]) -> Iterator[None]:
        """Count a domain as there from before its devices are checked."""
        token = object()
        self._about_to_exist[token] = (domain, addresses)
        try:
            yield
        finally:
            del self._about_to_exist[token]

    def domains(self) -> dict[str, Domain]:
        # Before the listing, so that no domain slips between the two.
        holders = {
            address: domain
            for domain, addresses in self._about_to_exist.copy().values()
            for address in addresses
        }
        with outage.of_libvirt():
            for found in self._driver._host.list_instance_domains(only_running=False):
                with _unless_gone("VIR_ERR_NO_DOMAIN"):
                    running = bool(found.isActive())
                    domain = Domain(found.name(), found.UUIDString(), running)
                    for address in self._devices_of(found):
                        # One that runs must not hide behind one that does not.
                        if domain.running or address not in holders:
                            holders[address] = domain
        return holders

    def readdress(self, server_uuid: str, old: Set[str], new: Set[str]) -> None:
        """Have a stopped domain name none of the old slots, but the new ones."""
        libvirt, host = nova_driver.libvirt, self._driver._host
        with outage.of_libvirt(), _unless_gone("VIR_ERR_NO_DOMAIN"):
            domain = host.get_connection().lookupByUUIDString(server_uuid)
            flags = libvirt.VIR_DOMAIN_XML_INACTIVE | libvirt.VIR_DOMAIN_XML_SECURE
            definition = _parse(domain.XMLDesc(flags))
            sources = {_address(one): one for one in definition.xpath(_PCI_SOURCES)}
            changes = list(
                zip(sorted(old & sources.keys()), sorted(new - sources.keys()))
            )
            for before, after in changes:
                for part, digits in zip(_PARTS, re.split("[:.]", after)):
                    sources[before].set(part, f"0x{digits}")
            if changes:
                host.write_instance_config(etree.tostring(definition, encoding=str))

    def pci_addresses(self) -> set[str]:
        with outage.of_libvirt():
            names = self._driver._host.get_connection().listDevices("pci", 0)
        return set(map(_address_of_node, names))

    def device(self, address: str) -> Device:
        """Describe what is at an address. An empty slot has no IDs and no class."""
        with outage.of_libvirt(), _unless_gone("VIR_ERR_NO_NODE_DEVICE"):
            node = self._node_device(address)
            paths = ("vendor/@id", "product/@id", "class")
            vendor, product, kind = (
                node.xpath(f"string(capability/{path})").strip().removeprefix("0x")
                for path in paths
            )
            return Device(address, vendor, product, kind)
        return Device(address)

    def iommu_group(self, address: str) -> str | None:
        with outage.of_libvirt(), _unless_gone("VIR_ERR_NO_NODE_DEVICE"):
            node = self._node_device(address)
            return node.xpath("string(capability/iommuGroup/@number)") or None
        return None

    def _devices_of(self, domain: Any) -> set[str]:
        # A running domain and its stored definition can name different devices.
        definitions = {
            domain.XMLDesc(0),
            domain.XMLDesc(nova_driver.libvirt.VIR_DOMAIN_XML_INACTIVE),
        }
        addresses = set()
        for xml in definitions:
            addresses |= addresses_in(xml)
            for uuid in _parse(xml).xpath(_MDEV_SOURCES):
                addresses |= self._parent_of_mdev(uuid)
        for address in list(addresses):
            with _unless_gone("VIR_ERR_NO_NODE_DEVICE"):
                parents = self._node_device(address).xpath(_PHYSICAL_FUNCTION)
                addresses.update(map(_address, parents))
        return addresses

    def _parent_of_mdev(self, uuid: str) -> set[str]:
        with _unless_gone("VIR_ERR_NO_NODE_DEVICE"):
            name = "mdev_" + uuid.replace("-", "_")
            parent = self._driver._get_mediated_device_information(name)["parent"]
            if parent.startswith("pci_"):
                return {_address_of_node(parent)}
        return set()

    def _node_device(self, address: str) -> Any:
        name = "pci_" + address.replace(":", "_").replace(".", "_")
        return _parse(self._driver._host.device_lookup_by_name(name).XMLDesc(0))


@contextlib.contextmanager
def _unless_gone(error_name: str) -> Iterator[None]:
    # Nova imports libvirt only when its driver is built.
    libvirt = nova_driver.libvirt
    try:
        yield
    except libvirt.libvirtError as error:
        if error.get_error_code() != getattr(libvirt, error_name):
            raise


def _parse(xml: str) -> Any:
    return etree.fromstring(xml.encode(), etree.XMLParser(resolve_entities=False))


def _address_of_node(name: str) -> str:
    return pci_address.spell(*(int(number, 16) for number in name.split("_")[1:]))


def _address(element: Any) -> str:
    return pci_address.spell(*(int(element.get(part, "0"), 16) for part in _PARTS))
