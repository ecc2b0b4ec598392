"""The Ironic driver refuses a nova whose own still uses ironicclient."""

from nova.virt import driver as nova_driver
from nova.virt import fake

from nova_pcicare import errors
from nova_pcicare.boundary import releases
from testbed.embedded import controllers


class RefusalTest(controllers.ControllerTestCase):
    hosts = ()

    def test_it_stops_before_it_has_touched_a_node(self):
        if releases.fits_ironic_driver():
            self.skipTest("Our Ironic driver suits this nova.")
        driver = nova_driver.load_compute_driver(
            fake.FakeVirtAPI(), "pcicare.IronicDriver"
        )

        error = self.assertRaises(errors.UnsupportedNova, driver.init_host, "host1")

        self.assertIn("compute_driver = ironic.IronicDriver", str(error))
