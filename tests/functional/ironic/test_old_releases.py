"""Where nova's Ironic driver still uses ironicclient, ours adds nothing to it."""

import sys
from unittest import mock

from nova.virt import fake

from nova_pcicare.boundary import releases
from nova_pcicare.services import ironic_driver
from testbed.embedded import controllers


class StockBehaviourTest(controllers.ControllerTestCase):
    hosts = ()

    def test_it_starts_with_no_hook_and_says_so(self):
        if releases.fits_ironic_driver():
            self.skipTest("Our Ironic driver suits this nova.")
        # Nova's constructor imports its client, which is not called here.
        with mock.patch.dict(sys.modules, ironicclient=mock.Mock()):
            driver = ironic_driver.IronicDriver(fake.FakeVirtAPI())

        self.flags(group="pcicare", remote_commands=False)
        with mock.patch("nova.virt.ironic.IronicDriver.init_host") as stock:
            driver.init_host("host1")

        stock.assert_called_once_with("host1")
        self.assertIsNone(driver.pcicare)
        self.assertRegex(self.stdlog.logger.output, "'ironic' is off.*before nova 29")
