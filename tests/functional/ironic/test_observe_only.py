"""Under observe_only the driver does what nova's does, and logs the rest."""

import re
import uuid

from nova_pcicare.boundary import patching
from nova_pcicare.services import controller
from testbed.embedded.ironic import cloud
from tests.functional.ironic import test_seven_cases


class Observing(cloud.Cloud):
    def setUp(self):
        super().setUp()
        self.flags(group="pcicare", observe_only=True)


class ObserveOnlyTest(Observing):
    def would(self, node):
        logged = self.stdlog.logger.output
        return re.findall(f"Node {node}: observe_only is set. Would (.*)", logged)

    def test_polls_write_nothing_and_log_each_step_once(self):
        nodes = taken, broken, refitted, mended = self.ironic.enrol(4)
        self.ironic.maintain(mended)
        self.start().stop()
        self.ironic.set(taken, instance_uuid=str(uuid.uuid4()))
        self.start()
        self.ironic.maintain(broken)
        self.ironic.set(refitted, resource_class="gpu")
        self.ironic.maintain(mended, False)
        self.ironic.enrol(1)
        with self.placement_requests() as seen:
            self.poll()
            self.poll()
        self.assertEqual([], seen)
        self.assertEqual({taken, broken, refitted}, self.offered())
        self.assertEqual(
            [
                ["keep it reserved: this service no longer tracks it."],
                ["reserve it: it is in maintenance."],
                ["offer it under its new resource class, traits or properties."],
                ["offer it."],
            ],
            [self.would(node) for node in nodes],
        )

    def test_a_build_writes_what_novas_driver_writes(self):
        (node,) = self.ironic.enrol(1)

        def writes_of_a_build(driver):
            self.flags(compute_driver=driver)
            self.start()
            self.wire.seen.clear()
            with self.placement_requests() as seen:
                server = self.boot()
                reserved = self.reserved(node)
            written = [each for each in self.wire.seen + seen if each[0] != "GET"]
            self.delete(server)
            self.ironic.wait_for(node, "available")
            self.compute.stop()
            return reserved, written

        self.assertEqual(*map(writes_of_a_build, [cloud.STOCK, cloud.PLUGIN]))

    def test_the_conductor_does_not_wait(self):
        self.flags(group="pcicare", ironic_node_wait=600)
        controller.install()
        self.addCleanup(patching.restore_classes)
        self.start()
        self.assertIn("No valid host", self.fault())
        self.assertIn("Would wait up to 600 s", self.stdlog.logger.output)


class NovasFaultsStayTest(Observing):
    stories = test_seven_cases.Stories
    test_an_old_list = stories.test_periodic_task_older_than_a_build_and_delete
    test_no_node_is_looked_for = stories.test_five_of_six_in_maintenance

    def expect(self, found, ours, stock):
        self.assertEqual(stock, found)
