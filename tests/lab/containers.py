"""What the tests of nova-compute in a container share."""

from testbed.lab import container
from testbed.lab.nodes import DRIVES, node
from testbed.lab.processes import wait_for
from tests.lab import base

A, B = map(base.Drive, DRIVES.values())
METRICS = f"{container.METRICS_DIRECTORY}/pcicare.prom"
SETTINGS = {
    "pcicare": {
        "metrics_file": METRICS,
        # A fault that is counted against a drive quarantines it at once.
        "max_clean_attempts": 1,
        "retry_interval": 1,
    }
}
inside = node.container.sh


class ContainerTestCase(base.DriveTestCase):
    def need_container(self):
        self.need_node(SETTINGS, contained=True)

    def complaints(self, without=()):
        checks = node.upgrade_check(without)
        names = ("SUCCESS", "WARNING", "FAILURE")
        return {
            check["check"]: f"{names[check['result']]} {check['details']}"
            for check in checks
            if check["result"]
        }

    def assert_named(self, check, pattern, without=()):
        self.assertRegex(self.complaints(without).get(check, ""), pattern)

    def wait_for_log(self, drive, words, since=0):
        def logged():
            lines = node.compute_log()[since:].splitlines()
            return any(drive.address in line and words in line for line in lines)

        wait_for(f"{words!r} about {drive.address}", logged)

    def assert_waits(self, drive, cause, pattern, since=0):
        self.wait_for_log(drive, "it waits", since)
        shown = drive.show()
        self.assertEqual((0, cause), (shown["attempts"], shown["host_fault"]), shown)
        self.assertRegex(shown["failure"], pattern)
        self.assertEqual((1, 0), drive.reserved_and_used())
