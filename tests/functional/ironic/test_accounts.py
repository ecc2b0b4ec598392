"""The driver and its status check under Ironic's default policy."""

from nova_pcicare.cli import status_checks
from nova_pcicare.ironic import sdk
from testbed.embedded.ironic import cloud

status_checks.register_options()


class Account(cloud.Cloud):
    def check(self):
        self.patch(sdk, "connect", lambda conf: self.driver.ironic_connection)
        before = list(map(self.ironic.show, self.order))
        result = dict(status_checks.UpgradeChecks._upgrade_checks)[
            "Ironic permissions"
        ](None)
        self.assertEqual(before, list(map(self.ironic.show, self.order)))
        return f"{result.code.name} {result.details}"


class Stories:
    def test_a_node_is_built_on_cleaned_and_offered_again(self):
        locked, free = self.begin(2)
        self.assertEqual({locked, free}, self.offered())
        self.assertRegex(self.check(), "^SUCCESS")
        self.ironic.lock(locked)
        self.ironic.stall_cleaning(free)

        server = self.boot()
        self.assertEqual(free, self.node_of(server))
        self.delete(server)
        self.poll()

        self.assertNotIn(free, self.offered())
        self.ironic.finish_cleaning(free)
        self.ironic.unlock(locked)
        self.poll()
        self.assertEqual({locked, free}, self.offered())


class Service(Stories, Account):
    account = "service"


class Owner(Stories, Account):
    account = "owner"


class Lessee(Stories, Account):
    account = "lessee"


class PlainLessee(Account):
    account = "plain lessee"

    def test_a_hidden_lock_is_no_lock(self):
        (node,) = self.begin(1)
        self.periodic()
        self.poll()
        self.assertEqual({node}, self.offered())
        self.assertRegex(
            self.check(),
            "fail: baremetal:node:update:instance_uuid\\. .*node:get:reservation",
        )


class Reader(Account):
    account = "reader"

    def test_the_check_names_each_write_that_is_refused(self):
        self.begin(1)
        said = self.check()
        self.assertRegex(said, "^FAILURE")
        for rule in ("validate", "instance_uuid", "instance_info", "vif:attach"):
            self.assertIn(rule, said)
        self.assertRegex(said, "set_power_state, .*set_provision_state")
        self.assertNotIn("list", said)
