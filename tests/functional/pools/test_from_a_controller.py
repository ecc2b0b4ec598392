"""``pool create`` where there is no storage, over oslo.messaging's fake broker."""

from unittest import mock

from nova_pcicare.boundary import remote
from testbed.embedded import cloud, fleet, pools


class Controller(pools.PoolCloud, fleet.FleetCloud):
    # ``FleetCloud`` installs them, before the services start.
    HOOKS = False

    def settings_file(self, host=None):
        """As installers write it, with a compute host's options too."""
        path = self.state_dir / "own-disk"
        path.mkdir(exist_ok=True)
        return self.controller_settings(
            f"[DEFAULT]\ncompute_driver = {cloud.PLUGIN}\ninstances_path = {path}\n"
        )

    def pool_command(self, *arguments, on=None):
        with self.as_a_controller():
            return super().pool_command(*arguments)


class WithHooks(Controller):
    def test_the_storage_is_measured_on_a_member(self):
        self.add_hosts("host1")
        self.storage_gb = 20

        made = self.create_pool("--host=host1")
        self.periodic()

        self.assertEqual((20, 20), (made["total_gb"], made["storage_total_gb"]))
        self.assertEqual(["host1"], self.pool_command("show")["hosts"])
        self.assertEqual([], list((self.state_dir / "own-disk").iterdir()))

    def test_with_no_member_to_ask_nothing_is_made(self):
        self.add_hosts("host1")
        self.take_down("host1")
        self.assertIn("give --size", self.pool_command("create", "p", "--host=host1"))
        self.assertEqual([], self.pool_command("list"))

    def test_a_scheduler_whose_pools_are_off_is_named(self):
        self.add_hosts("host1")

        def ask(self, operation, asked, timeout):
            return [(service, {"parts": ["devices"]}) for service in asked]

        with mock.patch.object(remote.Remote, "ask", ask):
            said = self.pool_command("create", "p", "--host=host1", "--size=9")
        self.assertIn("nova-scheduler on", said)


class WithoutHooks(Controller):
    CONTROLLER_HOOKS = False

    def test_no_pool_is_made(self):
        self.add_hosts("host1")
        said = self.pool_command("create", "pool", "--host=host1", "--size=78")
        self.assertRegex(said, "lack the controller hooks.*nova-conductor.*scheduler")
        self.assertEqual([], self.pool_command("list"))
