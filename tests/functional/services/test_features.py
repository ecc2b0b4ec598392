"""A part that is off installs no hook, and checks no name."""

import inspect

import fixtures
from nova.scheduler.client import report

from nova_pcicare import errors
from nova_pcicare.boundary import patching
from nova_pcicare.services import controller
from testbed.embedded import cloud, old_nova

OF_POOLS = {"remove_provider_tree_from_instance_allocation", "reset"}


class FeaturesTest(cloud.Cloud):
    def hooked(self, host):
        manager = self.computes[host].manager
        return {
            name
            for owner in (manager, manager.rt, manager.driver, manager.reportclient)
            for name, value in vars(owner).items()
            if inspect.ismethod(value) and value.__module__ == patching.__name__
        }

    def remove_from_nova(self, name):
        self.useFixture(fixtures.MonkeyPatch(name, fixtures.MonkeyPatch.delete))

    def test_a_host_gets_only_the_hooks_of_its_parts(self):
        self.flags(group="pcicare", features=[])
        self.add_host("bare")
        self.assertEqual(set(), self.hooked("bare"))
        self.assertIn("on here: none. Nothing will be", self.stdlog.logger.output)

        self.flags(group="pcicare", features=[" Devices "])
        self.remove_from_nova(
            "nova.compute.manager.ComputeManager._post_live_migration"
        )
        (drive,) = self.add_host()
        self.assertIn("instance_claim", self.hooked("host1"))
        self.assertEqual(set(), OF_POOLS & self.hooked("host1"))
        self.delete(self.boot("host1"))
        self.assert_comes_back(drive)
        self.assertNotIn("_post_live_migration", self.stdlog.logger.output)

    def test_without_devices_a_drive_stays_as_nova_leaves_it(self):
        self.flags(group="pcicare", features=["pools"])
        (drive,) = self.add_host()
        self.assertLessEqual(OF_POOLS, self.hooked("host1"))
        server = self.boot()
        self.delete(server)
        self.periodic()
        by_nova = int(old_nova.HAS_ONE_TIME_USE)
        self.assertEqual((server["id"], by_nova), (drive.tenant, self.reserved(drive)))
        self.assertIn("put", self.hooked("host1"))

    def test_a_controller_gets_only_the_hooks_of_its_parts(self):
        self.addCleanup(patching.restore_classes)
        stock = report.SchedulerReportClient.claim_resources
        self.flags(group="pcicare", features=["Request-Specs"])
        self.assertIn("on here: request_specs.", controller.install())
        self.assertIs(stock, report.SchedulerReportClient.claim_resources)

        self.flags(group="pcicare", features=["pools"])
        controller.install()
        self.assertIsNot(stock, report.SchedulerReportClient.claim_resources)

    def test_an_unknown_part_stops_the_service(self):
        self.flags(group="pcicare", features=["device"])
        error = self.assertRaises(errors.SettingsError, self.add_host)
        self.assertIn("'device' is not known. Use one of devices", str(error))
