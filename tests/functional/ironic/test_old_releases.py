"""The Ironic driver refuses a nova whose own still uses ironicclient."""

import sys
from unittest import mock

from nova.virt import fake

from nova_pcicare import errors
from nova_pcicare.boundary import releases
from nova_pcicare.services import ironic_driver
from testbed.embedded import controllers


class RefusalTest(controllers.ControllerTestCase):
    hosts = ()

    def test_it_stops_before_it_has_touched_a_node(self):
        if releases.fits_ironic_driver():
            self.skipTest("Our Ironic driver suits this nova.")
        # Nova's constructor imports its client, which the refusal never calls.
        with mock.patch.dict(sys.modules, ironicclient=mock.Mock()):
            driver = ironic_driver.IronicDriver(fake.FakeVirtAPI())

        error = self.assertRaises(errors.UnsupportedNova, driver.init_host, "host1")

        self.assertIn("compute_driver = ironic.IronicDriver", str(error))
