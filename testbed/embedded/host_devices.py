"""Teaches nova's simulated libvirt that domains have PCI devices. It knows from 31."""

import fixtures
from lxml import etree
from nova.tests.fixtures import libvirt as fakelibvirt

_PARTS = ("domain", "bus", "slot", "function")


def of(domain):
    """Return each PCI device of a domain, as the attributes of its address."""
    devices = domain._def["devices"]
    known = [found for found in devices.get("hostdevs", ()) if found["type"] == "pci"]
    return known + devices.get("pci_sources", [])


def _sources(xml):
    found = etree.fromstring(xml).xpath("//hostdev[@type='pci']/source/address")
    return [{part: f"{int(at.get(part), 16):#x}" for part in _PARTS} for at in found]


class InDomains(fixtures.Fixture):
    def _setUp(self):
        if hasattr(fakelibvirt, "_parse_hostdev_info"):
            return
        domain = fakelibvirt.Domain

        def parse(self, xml, parse=domain._parse_definition):
            definition = parse(self, xml)
            definition["devices"]["pci_sources"] = _sources(xml)
            return definition

        def describe(self, flags, describe=domain.XMLDesc):
            tree = etree.fromstring(describe(self, flags))
            for address in self._def["devices"]["pci_sources"]:
                device = etree.SubElement(
                    tree.find("devices"), "hostdev", mode="subsystem", type="pci"
                )
                etree.SubElement(etree.SubElement(device, "source"), "address", address)
            return etree.tostring(tree, encoding="unicode")

        def attach(self, xml, attach=domain.attachDevice):
            self._def["devices"]["pci_sources"] += _sources(xml)
            return bool(_sources(xml)) or attach(self, xml)

        def detach(self, xml, detach=domain.detachDevice):
            for address in _sources(xml):
                self._def["devices"]["pci_sources"].remove(address)
            return bool(_sources(xml)) or detach(self, xml)

        for name, method in {
            "_parse_definition": parse,
            "XMLDesc": describe,
            "attachDevice": attach,
            "detachDevice": detach,
        }.items():
            self.useFixture(fixtures.MockPatchObject(domain, name, method))
