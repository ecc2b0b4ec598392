"""Definitions that nova's simulated libvirt cannot hold, in libvirt's own format."""

from unittest import mock

import fixtures
from nova.tests.fixtures import libvirt as fakelibvirt
import testtools

from nova_pcicare.devices import host
from nova_pcicare.devices.nova_host import libvirt_view
from testbed.embedded import faults


def address(bus, extra=""):
    return (
        f"<address {extra} domain='0x0000' bus='0x{bus}' slot='0x00' function='0x0'/>"
    )


RUNNING = f"""<domain><devices>
  <hostdev mode='subsystem' type='pci'><source>{address("0a")}</source>
    {address("ff", "type='pci'")}</hostdev>
  <interface type='hostdev'><source>{address("0b", "type='pci'")}</source></interface>
  <disk type='nvme'><source type='pci' namespace='1'>{address("0c")}</source></disk>
  <hostdev type='mdev'><source><address uuid='a-b'/></source></hostdev>
  <hostdev type='usb'><source><address bus='1' device='2'/></source></hostdev>
</devices></domain>"""
STORED = f"""<domain><devices>
  <hostdev type='pci'><source>{address("0e")}</source></hostdev>
</devices></domain>"""


class LibvirtViewTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.useFixture(
            fixtures.MonkeyPatch("nova.virt.libvirt.driver.libvirt", fakelibvirt)
        )
        self.domain, driver = mock.Mock(), mock.Mock()
        self.domain.XMLDesc = lambda flags: STORED if flags else RUNNING
        driver._host.list_instance_domains.return_value = [self.domain]
        driver._host.device_lookup_by_name.side_effect = faults.libvirt_error(
            code=fakelibvirt.VIR_ERR_NO_NODE_DEVICE
        )
        driver._get_mediated_device_information = {
            "mdev_a_b": {"parent": "pci_0000_0d_00_0"}
        }.get
        self.view = libvirt_view.LibvirtView(driver)

    def test_every_way_to_name_a_device_counts(self):
        self.assertEqual(
            [f"0000:0{bus}:00.0" for bus in "abcde"], sorted(self.view.domains())
        )

    def test_only_a_domain_that_is_gone_is_passed_over(self):
        self.domain.name.side_effect = faults.libvirt_error(
            code=fakelibvirt.VIR_ERR_NO_DOMAIN
        )
        self.assertEqual({}, self.view.domains())
        self.domain.name.side_effect = faults.libvirt_error()
        self.assertRaises(host.Unreachable, self.view.domains)
