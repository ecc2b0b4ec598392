"""Nothing that operators or other programs may rely on goes away."""

import fixtures
import testtools

from testbed import public_surface


class PublicSurfaceTest(testtools.TestCase):
    def test_all_that_is_listed_is_there(self):
        self.useFixture(fixtures.FakeLogger())
        listed = public_surface.listed()
        self.assertIn("entry-point nova_pcicare.drivers LibvirtDriver", listed)
        self.assertEqual(set(), listed - public_surface.found())
