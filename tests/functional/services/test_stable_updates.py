"""An update of nova stops a service only if running on would be unsafe."""

import fixtures
from nova.compute import manager
from nova.scheduler.client import report

from nova_pcicare import errors
from nova_pcicare.boundary import patching
from nova_pcicare.services import controller
from testbed.embedded import cloud, faults, pools

OF_DEVICES = "nova.pci.manager.PciDevTracker.free_device"
OF_POOLS = "nova.compute.manager.ComputeManager._post_live_migration"
OF_POOLS_ON_CONTROLLERS = "nova.conductor.tasks.migrate.MigrationTask._schedule"


def without(name):
    return fixtures.MonkeyPatch(name, fixtures.MonkeyPatch.delete)


class DevicesTest(cloud.Cloud):
    def test_a_new_optional_argument_is_no_mismatch(self):
        stock = manager.ComputeManager._confirm_resize

        def updated(self, context, instance, keep_secrets=False, migration=None):
            return stock(self, context, instance, migration)

        self.patch(manager.ComputeManager, "_confirm_resize", updated)
        self.add_host()
        self.assertIn("on here: devices, pools. One-time", self.stdlog.logger.output)

    def test_drives_are_cleaned_where_only_pools_do_not_fit(self):
        self.useFixture(without(OF_POOLS))
        (drive,) = self.add_host()
        self.assertRegex(
            self.stdlog.logger.output, "'pools' is off.*_post_live_migration"
        )
        self.delete(self.boot())
        self.assert_comes_back(drive)

    def test_only_a_host_with_such_devices_stops(self):
        self.add_host()
        self.stop("host1")
        self.useFixture(without(OF_DEVICES))
        error = self.assertRaises(errors.UnsupportedNova, self.add_host, "host2")
        self.assertRegex(str(error), "free_device.*this host has one-time-use devices")

        # Its drives may be dirty, though their tag is gone.
        self.flags(group="pci", device_spec=[])
        host = self.compute_rp_uuids["host1"]
        with fixtures.MockPatch("nova.virt.node.read_local_node_uuid", lambda: host):
            self.assertRaises(errors.UnsupportedNova, self.start, "host1")

        self.add_host("plain", drives=0)
        self.assertIn(
            "on here: pools. The part 'devices' is off", self.stdlog.logger.output
        )

    def test_a_controller_runs_without_the_hooks_that_guard_no_data(self):
        self.add_host()
        self.addCleanup(patching.restore_classes)
        with (
            without("nova.scheduler.manager.SchedulerManager._get_sorted_hosts"),
            without("nova.objects.request_spec.RequestSpec._get_update_primitives"),
            fixtures.MockPatch("nova.service.Service.start", lambda self, new: None),
        ):
            said = controller.install()
        self.assertRegex(said, "'devices' is partly off.*'request_specs' is off")

        with without("nova.compute.api.API.shelve"):
            error = self.assertRaises(errors.UnsupportedNova, controller.install)
        self.assertIn("this cloud has one-time-use devices", str(error))


class PoolsTest(pools.PoolCloud):
    HOOKS = False

    def restart_as_itself(self, name):
        self.stub_out("nova.virt.node.read_local_node_uuid", lambda: self.uuids[name])
        self.restart(name)

    def test_only_a_host_on_a_pool_stops(self):
        self.add_hosts("pooled", "local")
        self.pool_of("pooled")
        self.useFixture(without(OF_POOLS))

        self.restart_as_itself("local")
        self.launch(5, "local")
        error = self.assertRaises(
            errors.UnsupportedNova, self.restart_as_itself, "pooled"
        )
        self.assertIn("this host has disks on a pool", str(error))

    def test_a_controller_stops_only_if_there_may_be_a_pool(self):
        self.addCleanup(patching.restore_classes)
        self.add_hosts("host1")
        self.useFixture(without(OF_POOLS_ON_CONTROLLERS))
        stock = report.SchedulerReportClient.claim_resources
        self.assertIn("'pools' is off", controller.install())
        self.assertIs(stock, report.SchedulerReportClient.claim_resources)

        with faults.placement_answers(503, "GET", "^/traits"):
            error = self.assertRaises(errors.UnsupportedNova, controller.install)
        self.assertIn("placement cannot say", str(error))

        self.pool_of("host1")
        error = self.assertRaises(errors.UnsupportedNova, controller.install)
        self.assertIn("this cloud has disks on a pool", str(error))
