"""Quotas for drives. Keystone's answers come from oslo.limit's fixture."""

from nova.scheduler import utils as scheduler_utils
from nova.tests.functional.api import client
from oslo_limit import fixture as limits
import testtools

from testbed.embedded import cloud

PLENTY = ("servers", "class:VCPU", "class:MEMORY_MB", "class:DISK_GB")


@testtools.skipUnless(
    hasattr(scheduler_utils, "request_spec_for_limits"),
    "This nova does not count the devices of a PCI alias.",
)
class QuotaTest(cloud.JudgedCloud):
    OPTIONS = {"clean_new_devices": False, "erase_delay": ["delete:3600"]}

    def test_a_drive_counts_against_its_project_only_while_a_server_has_it(self):
        self.flags(group="quota", driver="nova.quota.UnifiedLimitsDriver")
        registered = dict.fromkeys(PLENTY, 1000) | {"class:CUSTOM_DRIVE": 1}
        self.useFixture(limits.LimitFixture(registered, {}))
        self.add_host(drives=3)
        first = self.boot()
        (drive,) = self.drives_of(first)

        refusal = self.assertRaises(client.OpenStackApiException, self.create)
        self.assertEqual(403, refusal.response.status_code)
        self.assertIn("class:CUSTOM_DRIVE is over limit of 1", refusal.response.text)

        self.delete(first)
        self.wait_for(drive, "dirty", "erase_delay")
        self.boot()
