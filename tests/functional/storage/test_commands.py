"""nova-pcicare pool create and show, and the status checks of a pool."""

import uuid

from nova_pcicare.status import commands as status
from nova_pcicare.storage import backing
from tests.functional.storage import base

status.register_options()


class PoolCommands(base.PoolCloud):
    def create(self, *arguments, on=None):
        made = self.pool_command("create", "pool", *arguments, on=on)
        self.assertIsInstance(made, dict)
        self.uuids["pool"] = made["uuid"]
        return made

    def test_create_measures_the_storage_and_can_be_repeated(self):
        self.add_hosts("host1", "host2")
        self.launch(2, "host1")
        measured = backing.Directory(self.mounts["host1"]).space().total_gb

        made = self.create("--host", " HOST1 ", "--reserved=1", on="host1")
        self.assertAlmostEqual(measured, made["total_gb"], delta=1)
        self.assertEqual(made["total_gb"] - 1, made["capacity_gb"])
        self.assertEqual(["host1"], made["hosts_not_joined"])
        self.refresh("host1")

        zone = self.add_zone("host2")
        for _ in range(2):
            self.create(
                "--aggregate", zone["uuid"], "--size=5G", "--allocation-ratio=2"
            )
        self.refresh("host2")
        shown = self.pool_command("show", on="host2")
        expected = {"uuid": made["uuid"], "hosts": ["host1", "host2"], "problems": []}
        expected |= {"reserved_gb": 1, "capacity_gb": 8, "allocated_gb": 2}
        self.assertEqual(expected, {name: shown[name] for name in expected})
        self.assertGreater(shown["storage_used_gb"], 0)
        self.assertIn(
            "2 GB are allocated", self.refused("pool", "--allocation-ratio=.3")
        )

    def refused(self, *arguments):
        before = self._get_all_providers()
        error = self.pool_command("create", *arguments)
        self.assertEqual(before, self._get_all_providers())
        return error

    def test_bad_input_changes_nothing(self):
        self.add_hosts("host1")
        for arguments, fix in (
            (["pool", "--size=78"], "needs --host or --aggregate"),
            (["pool", "--host=host1"], "or give --size"),
            (["pool", "--size=78", "--host=host1,a&b=c"], "a&b=c"),
            (["pool", "--size=78", f"--aggregate={uuid.uuid4()}"], "no members"),
            (["pool", "--size=78", "--host=host1", "--reserved=78"], "has no room"),
            (["host1", "--size=78"], "is not a disk pool"),
        ):
            self.assertIn(fix, self.refused(*arguments))
        self.assertIn("pool create", self.pool_command("show"))

    def test_show_and_the_status_checks_say_what_is_amiss(self):
        self.add_hosts("host1", "host2")
        self.add_hosts("stray", mount="local")
        self.add_hosts("behind")
        self.create("--size=1000T", "--host=host1,host2,stray,behind")
        self.refresh("host1", "host2", "stray")
        self.assertRegex(
            " ".join(sorted(self.pool_command("show", on="host1")["problems"])),
            "has a size of 1024000 GB.*storage of stray is not.*behind still counts",
        )
        self.assertIn("1024000 GB", self.finding("host1"))

        self.create("--size=1")
        self.assertIn("on other storage", self.finding("stray"))
        self.assertEqual("", self.finding("host1"))
        self.assertEqual("", self.finding("host1", status.UninstallChecks))
        self.launch(1, "host1")
        self.assertIn("= none", self.finding("host1", status.UninstallChecks))
        self.settings["host1"] = "none"
        self.periodic("host1")
        self.assertEqual("", self.finding("host1", status.UninstallChecks))

    def finding(self, host, checks=status.UpgradeChecks):
        self._configure(host)
        self.stub_out("nova.virt.node.read_local_node_uuid", lambda: self.uuids[host])
        result = dict(checks._upgrade_checks)["Shared storage"](None)
        return result.details if result.code else ""
